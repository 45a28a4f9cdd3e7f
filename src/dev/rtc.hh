#pragma once

#include <ctime>

#include "base/archive.hh"
#include "base/params.hh"

namespace wp {

// The CMOS clock. It cannot be set, and raises no interrupt.
class Rtc {
public:
    static constexpr u16 index_port = 0x70, data_port = 0x71;

    explicit Rtc(const Params& params)
        : core_hz_(params["clock.core_hz"]), epoch_(params["epoch"]) {}

    void select(u8 index) { index_ = index & 0x7f; }

    u8 read(Cycle now) const {
        const auto seconds = static_cast<std::time_t>(epoch_ + now / core_hz_);
        std::tm date{};
        gmtime_r(&seconds, &date);
        switch (index_) {
        case 0x00: return bcd(date.tm_sec);
        case 0x02: return bcd(date.tm_min);
        case 0x04: return bcd(date.tm_hour);
        case 0x06: return bcd(date.tm_wday + 1);
        case 0x07: return bcd(date.tm_mday);
        case 0x08: return bcd(date.tm_mon + 1);
        case 0x09: return bcd(date.tm_year % 100);
        case 0x0a: return 0x26; // never in the middle of an update
        case 0x0b: return 0x02; // 24 hours, BCD
        case 0x0d: return 0x80; // the battery is good
        default: return 0;
        }
    }

    void serialize(const Archive& archive) {
        archive.field("epoch", epoch_);
        archive.field("index", index_);
    }

private:
    static u8 bcd(int value) { return static_cast<u8>(value / 10 * 16 + value % 10); }

    u64 core_hz_;
    u64 epoch_;
    u8 index_ = 0;
};

} // namespace wp
