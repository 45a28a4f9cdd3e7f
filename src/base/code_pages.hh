#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <span>

#include "base/host.hh"

namespace wp::host {

// A fixed amount of memory for generated code. No page is ever writable and executable at once.
class CodePages {
public:
    explicit CodePages(std::size_t capacity)
        : capacity_(capacity), pages_(capacity + 3 * chunk),
          start_(pages_.data() + chunk +
                 (-reinterpret_cast<std::uintptr_t>(pages_.data()) & (chunk - 1))) {}

    u8* start() const { return start_; }
    std::size_t capacity() const { return capacity_; }
    // For constants, within reach of the code. It never runs.
    std::span<u8> data() const { return {start_ - chunk, chunk}; }

    // Some systems forbid generated code.
    static bool allowed() {
        return mprotect(ZeroPages{page_size}.data(), page_size, PROT_READ | PROT_EXEC) == 0;
    }

    // These bytes can be written from now on, and those near them cannot run.
    void unseal(std::size_t offset, std::size_t bytes) {
        const std::size_t first = offset / chunk * chunk,
                          end = (offset + bytes + chunk - 1) / chunk * chunk;
        if (open_end_ == 0) open_first_ = open_end_ = first;
        if (end > open_end_) protect(std::exchange(open_end_, end), end, PROT_READ | PROT_WRITE);
    }
    // All that has been written can run.
    void seal() {
        protect(open_first_, std::max(open_first_, std::exchange(open_end_, 0)),
                PROT_READ | PROT_EXEC);
    }

private:
    // Rights change for a whole huge page, which would otherwise be split.
    static constexpr std::size_t chunk = std::size_t{2} << 20;

    void protect(std::size_t first, std::size_t end, int rights) {
        if (mprotect(start_ + first, end - first, rights) != 0) std::abort();
    }

    std::size_t open_first_ = 0;
    std::size_t open_end_ = 0;
    std::size_t capacity_;
    ZeroPages pages_;
    u8* start_;
};

} // namespace wp::host
