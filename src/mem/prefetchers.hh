#pragma once

// These only say what to fetch. They hear of misses, and of first uses of prefetched lines.

#include <array>

#include "base/archive.hh"

namespace wp {

// Follows accesses that go up or down through the lines of a page.
class StreamPrefetcher {
public:
    explicit StreamPrefetcher(unsigned distance) : distance_(static_cast<i64>(distance)) {}

    // Calls `fetch` with each line number that has come within the distance.
    template <class Fetch> void observe(u64 number, const Fetch& fetch) {
        if (distance_ == 0) return;
        const u64 page = number / lines_per_page;
        Stream& stream = streams_[(page ^ page >> 5) % streams_.size()];
        const auto line = static_cast<i64>(number);
        const i64 moved = line - std::exchange(stream.last, line);
        if (moved == 0) return;
        const bool follows = moved * stream.step > 0 && (stream.furthest - line) * stream.step >= 0;
        if (!follows) {
            stream.step = moved == 1 || moved == -1 ? moved : 0;
            stream.furthest = line;
        }
        for (unsigned n = 0; n < most_at_once && stream.step != 0; ++n) {
            const i64 next = stream.furthest + stream.step;
            if ((next - line) * stream.step > distance_ ||
                static_cast<u64>(next) / lines_per_page != page)
                return;
            stream.furthest = next;
            fetch(static_cast<u64>(next));
        }
    }

    void serialize(const Archive& archive, const std::string& name) {
        archive.field(name, streams_);
        for (const Stream& stream : streams_)
            archive.require(stream.step >= -1 && stream.step <= 1 &&
                                static_cast<u64>(stream.last | stream.furthest) < bit(58),
                            name);
    }

private:
    static constexpr unsigned most_at_once = 4;

    struct Stream {
        i64 last = 0;
        i64 furthest = 0;
        i64 step = 0;
    };

    i64 distance_;
    std::array<Stream, 32> streams_{};
};

// Follows each load instruction that keeps moving by the same number of bytes.
class StridePrefetcher {
public:
    StridePrefetcher(u64 longest_stride, u64 distance)
        : longest_(longest_stride), distance_(distance) {}

    // Calls `fetch` with the addresses that the load at `pc` is expected to use.
    template <class Fetch> void observe(VirtAddr pc, VirtAddr address, const Fetch& fetch) {
        Walk& walk = walks_[(pc ^ pc >> 6) % walks_.size()];
        const u64 stride = address - std::exchange(walk.last, address);
        const bool repeated = std::exchange(walk.stride, stride) == stride;
        if (!repeated || stride == 0 || std::min(stride, -stride) > longest_) {
            walk.ahead = 0;
            return;
        }
        walk.ahead -= walk.ahead > 0;
        for (int n = 0; n < 3 && walk.ahead < distance_; ++n)
            fetch(address + ++walk.ahead * stride);
    }

    void serialize(const Archive& archive, const std::string& name) { archive.field(name, walks_); }

private:
    struct Walk {
        VirtAddr last = 0;
        u64 stride = 0;
        u64 ahead = 0; // strides that have been fetched beyond `last`
    };

    u64 longest_;
    u64 distance_;
    std::array<Walk, 64> walks_{};
};

} // namespace wp
