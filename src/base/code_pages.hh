#pragma once

#include <sys/mman.h>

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

    // Runs `write`, during which these bytes can be written, and those near them cannot run. False
    // if the host forbids generated code.
    template <class Write> bool writing(std::size_t offset, std::size_t bytes, const Write& write) {
        u8* const first = start_ + offset / chunk * chunk;
        const std::size_t length = (offset % chunk + bytes + chunk - 1) / chunk * chunk;
        if (mprotect(first, length, PROT_READ | PROT_WRITE) != 0) return false;
        write();
        return mprotect(first, length, PROT_READ | PROT_EXEC) == 0;
    }

private:
    // Rights change for a whole huge page, which would otherwise be split.
    static constexpr std::size_t chunk = std::size_t{2} << 20;

    std::size_t capacity_;
    ZeroPages pages_;
    u8* start_;
};

} // namespace wp::host
