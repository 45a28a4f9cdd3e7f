#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <set>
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
        for (std::size_t first = offset / chunk * chunk; first < offset + bytes; first += chunk)
            if (open_.insert(first).second) protect(first, PROT_READ | PROT_WRITE);
    }
    // All that has been written can run.
    void seal() {
        for (const std::size_t first : std::exchange(open_, {}))
            protect(first, PROT_READ | PROT_EXEC);
    }

private:
    // Rights change for a whole huge page, which would otherwise be split.
    static constexpr std::size_t chunk = std::size_t{2} << 20;

    void protect(std::size_t first, int rights) {
        if (mprotect(start_ + first, chunk, rights) != 0) std::abort();
    }

    std::set<std::size_t> open_;
    std::size_t capacity_;
    ZeroPages pages_;
    u8* start_;
};

} // namespace wp::host
