#pragma once

#include <array>
#include <map>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "arch/x86/dataflow.hh"
#include "cpu/fine.hh"

namespace wp {

// What one form of an instruction asks of a core, apart from its loads and stores.
// docs/profiles.md describes the fields.
struct FormTiming {
    static constexpr const char* operand_names[] = {"0", "1", "2", "flags", "rax", "rcx", "rdx"};
    using ByOperand = std::array<u32, std::size(operand_names)>;

    u32 slots = 1;
    std::vector<u16> ports; // a mask for each micro-op
    u32 latency = 0;
    u32 slowest = 0;     // the latency with a quotient of full width, if that is more
    ByOperand from = {}; // the latency from each source
    ByOperand to = {};   // and to each result
    Fine busy = 0;       // how long it holds a divider
    Fine interval = 0;   // how long it holds up rename
    bool fuses = false;
    bool reads_target = false;

    // The values that it waits for, which may include its own destination.
    u64 reads(const x86::Dataflow& flow) const;
    // The entry of one of the lists that speaks of a value, or else the plain latency.
    u32 latency_in(const ByOperand& list, const x86::Dataflow& flow, unsigned value) const;
};

// One core family's forms. Each also belongs to a unit, a class whose timing the profile gives.
// That stands in for what the table lacks, and overrules it where a user has changed it.
//
// A form that no unit names joins the unit of NOT, or that of POR if it is a vector or x87
// instruction. Both are simple operations, so without a row in the table it may be far too quick.
class UopTable {
public:
    using Fields = std::map<std::string, u64>;
    using Names = std::vector<std::string>;
    using Listed = std::vector<std::pair<Names, Fields>>;
    // Mnemonics or patterns of forms, the unit's fields, and those of them that overrule.
    using Units = std::vector<std::tuple<Names, Fields, Fields>>;
    using Source = std::pair<Listed, Units>;

    explicit UopTable(Source source);
    UopTable(const UopTable&) = delete;

    FormTiming find(const std::string& form, const x86::Dataflow& flow) const;

private:
    const Units::value_type* unit_of(const std::string& form) const;

    const Source source_;
    std::unordered_map<std::string_view, const Fields*> listed_;
    std::vector<std::pair<const char*, const Units::value_type*>> patterns_;
    std::unordered_map<std::string_view, const Units::value_type*> by_mnemonic_;
};

} // namespace wp
