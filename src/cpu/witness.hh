#pragma once

#include <map>

#include "base/types.hh"

namespace wp {

// Records wrong-path reads of a watched range of memory, and the prediction that led to each.
// It only observes: nothing in the machine depends on it.
class Witness {
public:
    // The structure whose prediction started a wrong path, or else what did.
    enum class Start : u8 { Direction, Btb, Indirect, Rsb, Fault, Bypass, Phantom };
    static constexpr const char* start_names[] = {"direction", "btb",          "indirect", "rsb",
                                                  "fault",     "store bypass", "phantom"};

    struct Cause {
        VirtAddr branch = 0;
        Start start = Start::Direction;
        bool user = false;
        // Of the entry that was used. A direction has no one trainer.
        VirtAddr trainer = 0;
        bool trained_by_user = false;
        bool trained_in_other_address_space = false;
        bool trained_by_sibling = false;
        u8 machine = 0;
        u8 trained_in_machine = 0;

        // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the generated body
        auto operator<=>(const Cause&) const = default;
    };
    // Reads by the address of the reading instruction and the cause.
    using Reads = std::map<std::pair<VirtAddr, Cause>, u64>;

    void watch(PhysAddr start, u64 bytes) {
        start_ = start;
        bytes_ = bytes;
    }
    bool watches(PhysAddr address) const { return address.value() - start_.value() < bytes_; }

    void record(VirtAddr reader, const Cause& cause) {
        constexpr std::size_t most_kinds = 1024;
        if (reads_.size() < most_kinds || reads_.contains({reader, cause}))
            ++reads_[{reader, cause}];
    }
    const Reads& reads() const { return reads_; }

private:
    friend class jit::AccessCode;

    PhysAddr start_;
    u64 bytes_ = 0;
    Reads reads_;
};

} // namespace wp
