#pragma once

#include <span>

#include "arch/x86/insn.hh"
#include "base/host.hh"

namespace wp::x86 {

// Remembers what the bytes of recent instructions decoded to, in a table of fixed size. No
// instruction begins with another, so a look-up needs no length: it tries each in turn.
template <class Value> class DecodeMemo {
public:
    // For the instruction that `bytes` begin with, or null.
    const Value* find(std::span<const u8> bytes, CodeSize code_size) const {
        u64 hash = seed(code_size);
        for (std::size_t length = 1; length <= std::min<std::size_t>(bytes.size(), max_insn_bytes);
             ++length) {
            hash = extended(hash, bytes[length - 1]);
            if (table().tags[slot(hash)] != tag(hash)) continue;
            const Entry& entry = table().entries[slot(hash)];
            if (entry.length == length && entry.code_size == code_size &&
                std::memcmp(entry.bytes, bytes.data(), length) == 0)
                return &entry.value;
        }
        return nullptr;
    }

    // `bytes` are exactly one instruction.
    void add(std::span<const u8> bytes, CodeSize code_size, const Value& value) {
        u64 hash = seed(code_size);
        for (const u8 byte : bytes) hash = extended(hash, byte);
        table().tags[slot(hash)] = tag(hash);
        Entry& entry = table().entries[slot(hash)];
        std::ranges::copy(bytes, entry.bytes);
        entry.length = static_cast<u8>(bytes.size());
        entry.code_size = code_size;
        entry.value = value;
    }

private:
    static constexpr unsigned slot_bits = 15;

    struct Entry {
        u8 bytes[max_insn_bytes];
        u8 length; // 0 while the entry is unused
        CodeSize code_size;
        Value value;
    };
    // The tags lie apart, so that the lengths that do not match cost the host no cache misses.
    struct Table {
        u16 tags[bit(slot_bits)];
        Entry entries[bit(slot_bits)];
    };
    static_assert(std::is_trivially_copyable_v<Table>);

    static u64 seed(CodeSize code_size) { return (static_cast<u64>(code_size) + 1) << 8; }
    static u64 extended(u64 hash, u8 byte) { return (hash + byte) * 0x9e3779b97f4a7c15; }
    static u64 slot(u64 hash) { return hash >> (64 - slot_bits); }
    static u16 tag(u64 hash) { return static_cast<u16>(hash >> 32); }
    Table& table() const { return *reinterpret_cast<Table*>(pages_.data()); }

    host::ZeroPages pages_{sizeof(Table)};
};

} // namespace wp::x86
