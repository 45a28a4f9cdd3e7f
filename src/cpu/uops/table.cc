#include "cpu/uops/table.hh"

#include "arch/x86/state.hh"

#include <fnmatch.h>

namespace wp {

using x86::Role;

namespace {

FormTiming parsed(const UopTable::Fields& fields) {
    const auto value = [&](const std::string& name, u64 otherwise = 0) {
        const auto found = fields.find(name);
        return found == fields.end() ? otherwise : found->second;
    };
    FormTiming timing{.slots = static_cast<u32>(value("slots", 1)),
                      .ports = {},
                      .latency = static_cast<u32>(value("latency")),
                      .slowest = static_cast<u32>(value("slowest")),
                      .busy = value("busy"),
                      .interval = value("interval"),
                      .fuses = value("fuses") != 0,
                      .reads_target = value("reads_target") != 0};
    for (u64 n = 0; n < value("ports"); ++n)
        timing.ports.push_back(static_cast<u16>(value("ports." + std::to_string(n))));
    for (std::size_t n = 0; n < timing.from.size(); ++n) {
        const std::string operand = FormTiming::operand_names[n];
        timing.from[n] = std::min<u32>(value("from." + operand, timing.latency), timing.latency);
        timing.to[n] = value("to." + operand, timing.latency);
    }
    return timing;
}

// Whether the instruction mostly waits, as a fence does. Where its row gives no latency or
// interval, it takes that of its unit.
bool waits(const std::string& form, Role role) {
    if (role == Role::Streams) return form.starts_with("rep ");
    return role >= Role::Prefetches && role != Role::BypassesCaches && role != Role::ChangesMode &&
           role != Role::FencesStores;
}

} // namespace

u64 FormTiming::reads(const x86::Dataflow& flow) const {
    return flow.reads |
           (reads_target ? flow.writes & ~(bit(x86::Carry) | bit(x86::OtherFlags)) : 0);
}

u32 FormTiming::latency_in(const ByOperand& list, const x86::Dataflow& flow, unsigned value) const {
    const std::array<unsigned, std::size(operand_names)> values{
        flow.operands[0], flow.operands[1], flow.operands[2], x86::Carry,
        x86::Rax,         x86::Rcx,         x86::Rdx};
    const auto named =
        std::ranges::find(values, value == x86::OtherFlags ? unsigned{x86::Carry} : value);
    return named == values.end() ? latency : list[named - values.begin()];
}

UopTable::UopTable(Source source) : source_(std::move(source)) {
    for (const auto& [forms, fields] : source_.first)
        for (const std::string& form : forms) listed_[form] = &fields;
    for (const auto& unit : source_.second)
        for (const std::string& name : std::get<Names>(unit))
            if (name.find_first_of(" *") == std::string::npos)
                by_mnemonic_[name] = &unit;
            else
                patterns_.emplace_back(name.c_str(), &unit);
}

const UopTable::Units::value_type* UopTable::unit_of(const std::string& form) const {
    // A form of AVX that has none takes that of its twin in SSE.
    for (const std::string& name : {form, form.substr(form.starts_with('v') ? 1 : 0)}) {
        for (const auto& [pattern, unit] : patterns_)
            if (fnmatch(pattern, name.c_str(), 0) == 0) return unit;
        const auto found = by_mnemonic_.find(std::string_view{name}.substr(0, name.find(' ')));
        if (found != by_mnemonic_.end()) return found->second;
    }
    return nullptr;
}

FormTiming UopTable::find(const std::string& form, const x86::Dataflow& flow) const {
    if (form.empty()) return {}; // it cannot run
    const auto* unit = unit_of(form);
    if (!unit) unit = unit_of(flow.floats ? "por" : "not");
    if (!unit) return {};
    const auto& [names, standing_in, overruling] = *unit;
    const auto found = listed_.find(form);
    if (found == listed_.end()) return parsed(standing_in);

    Fields fields = *found->second;
    for (const char* name : {"latency", "interval"})
        if (waits(form, flow.role) && standing_in.contains(name))
            fields.emplace(name, standing_in.at(name));
    if (overruling.contains("latency"))
        std::erase_if(fields, [](const auto& field) {
            return field.first == "slowest" || field.first.starts_with("from.") ||
                   field.first.starts_with("to.");
        });
    for (const auto& [name, value] : overruling) fields[name] = value;
    return parsed(fields);
}

} // namespace wp
