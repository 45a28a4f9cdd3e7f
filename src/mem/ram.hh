#pragma once

#include "base/archive.hh"
#include "base/host.hh"

namespace wp {

// Guest memory, from physical address zero.
class Ram {
public:
    explicit Ram(u64 size) : pages_(size) {}

    u64 size() const { return pages_.size(); }
    bool holds(PhysAddr address, u64 length = 1) const {
        return address.value() < size() && length <= size() - address.value();
    }
    // The caller has checked holds().
    u8* at(PhysAddr address) const { return pages_.data() + address.value(); }

    void serialize(const Archive& archive);

private:
    host::ZeroPages pages_;
};

} // namespace wp
