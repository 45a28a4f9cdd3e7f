#pragma once

#include <deque>

#include "base/host.hh"

namespace wp {

// Memory that is handed out in order and freed all at once.
class Arena {
public:
    // `bytes` is a multiple of 8, and far less than a chunk.
    u8* allocate(std::size_t bytes) {
        if (chunks_.empty() || used_in_last_ + bytes > chunk_bytes) {
            chunks_.emplace_back(chunk_bytes);
            used_in_last_ = 0;
        }
        used_ += bytes;
        return chunks_.back().data() + std::exchange(used_in_last_, used_in_last_ + bytes);
    }

    std::size_t used() const { return used_; }
    void clear() {
        chunks_.clear();
        used_ = 0;
    }

private:
    static constexpr std::size_t chunk_bytes = std::size_t{32} << 20;

    std::deque<host::ZeroPages> chunks_;
    std::size_t used_in_last_ = 0;
    std::size_t used_ = 0;
};

} // namespace wp
