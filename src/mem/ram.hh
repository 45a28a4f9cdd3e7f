#pragma once

#include <array>
#include <bitset>

#include "base/archive.hh"
#include "base/host.hh"

namespace wp {

// Guest memory, from physical address zero. What does not fit below the devices goes on at 4 GiB.
class Ram {
public:
    static constexpr u64 devices = 3 * bit(30), above_devices = bit(32);

    explicit Ram(u64 size)
        : low_(std::min(size, devices)), high_(size - low_),
          pages_(high_ ? above_devices + high_ : low_), last_used_(frames()) {}

    // Up to the last, with those of the devices.
    u64 frames() const { return (pages_.size() + page_mask) / page_size; }
    bool holds(PhysAddr address, u64 length = 1) const {
        const u64 at = address.value(), beyond = at - above_devices;
        return at < low_ ? length <= low_ - at : beyond < high_ && length <= high_ - beyond;
    }
    // The caller has checked holds().
    u8* at(PhysAddr address) const { return pages_.data() + address.value(); }

    // Sampling divides fast timing into epochs, to know which pages a cache would still hold.
    void begin_epoch() { ++epoch_; }
    void note_use(PhysAddr address) {
        if (epoch_ && holds(address)) last_used_[address.value() / page_size] = epoch_;
    }
    // Up to that many of the pages that were used last, the oldest first.
    std::vector<PhysAddr> recent_pages(u64 most) const;

    // From now on, what the page tables of a program map to `page` is the page of `device`.
    void redirect(PhysAddr page, PhysAddr device);
    PhysAddr redirected(PhysAddr address) const {
        const u64 frame = address.frame();
        return may_be_redirected_[frame % may_be_redirected_.size()] ? look_up(address) : address;
    }
    void serialize_redirections(const Archive& archive);

    void serialize(const Archive& archive);

private:
    struct Redirection {
        PhysAddr page;
        PhysAddr device;
    };

    PhysAddr look_up(PhysAddr address) const;

    u64 low_;
    u64 high_;
    host::ZeroPages pages_;
    host::ZeroTable<u32> last_used_; // by frame: an epoch, or 0
    u32 epoch_ = 0;
    std::array<Redirection, 16> redirections_{}; // by the device's frame; unused if that is zero
    std::bitset<1024> may_be_redirected_;
};

} // namespace wp
