#include "arch/x86/table.hh"

#include <unordered_map>

namespace wp::x86 {

const std::vector<Mnemonic>& all_mnemonics() {
    static const std::vector<Mnemonic> mnemonics = [] {
        std::vector<Mnemonic> all;
        const auto add = [&](std::initializer_list<std::span<const Row>> families, bool floats) {
            for (const auto family : families)
                for (const Row& row : family) {
                    u8 variant = 0;
                    for (std::size_t start = 0; start < row.names.size();) {
                        const auto end = std::min(row.names.find(',', start), row.names.size());
                        all.push_back(
                            {row.names.substr(start, end - start), &row, variant++, floats});
                        start = end + 1;
                    }
                }
        };
        add({arithmetic_rows(), multiply_rows(), shift_rows(), bit_rows(), move_rows(),
             branch_rows(), string_rows(), system_rows(), segment_rows()},
            false);
        add({vector_move_rows(), vector_integer_rows(), vector_float_rows(), float_state_rows(),
             x87_rows()},
            true);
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
