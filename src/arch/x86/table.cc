#include "arch/x86/table.hh"

#include <unordered_map>

namespace wp::x86 {

namespace {

enum class Unit : u8 { Integer, Float, Vector };

void add_row(std::vector<Mnemonic>& all, const Row& row, Unit unit) {
    u8 variant = 0;
    for (std::size_t start = 0; start < row.names.size(); ++variant) {
        const auto end = std::min(row.names.find(',', start), row.names.size());
        const std::string name{row.names.substr(start, end - start)};
        all.push_back({name, &row, variant, unit != Unit::Integer});
        if (unit == Unit::Vector && name[0] != 'v' && !(row.traits & trait::NoVex))
            all.push_back({"v" + name, &row, variant, true});
        start = end + 1;
    }
}

} // namespace

const std::vector<Mnemonic>& all_mnemonics() {
    static const std::vector<Mnemonic> mnemonics = [] {
        std::vector<Mnemonic> all;
        const auto add = [&](std::initializer_list<std::span<const Row>> families, Unit unit) {
            for (const auto family : families)
                for (const Row& row : family) add_row(all, row, unit);
        };
        add({arithmetic_rows(), multiply_rows(), shift_rows(), bit_rows(), move_rows(),
             branch_rows(), string_rows(), system_rows(), segment_rows(), port_rows(), svm_rows(),
             vmx_rows()},
            Unit::Integer);
        add({vector_move_rows(), vector_integer_rows(), vector_float_rows(), vector_across_rows(),
             vector_masked_rows(), vector_fused_rows(), vector_crypto_rows()},
            Unit::Vector);
        add({float_state_rows(), xsave_rows(), x87_rows()}, Unit::Float);
        return all;
    }();
    return mnemonics;
}

const Mnemonic* find_mnemonic(std::string_view name) {
    static const auto by_name = [] {
        std::unordered_map<std::string_view, const Mnemonic*> index;
        for (const Mnemonic& mnemonic : all_mnemonics()) index[mnemonic.name] = &mnemonic;
        return index;
    }();
    const auto found = by_name.find(name);
    return found == by_name.end() ? nullptr : found->second;
}

} // namespace wp::x86
