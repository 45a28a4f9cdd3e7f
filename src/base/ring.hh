#pragma once

#include <memory>
#include <vector>

#include "base/types.hh"

namespace wp {

// An array that is indexed by a running count. Its size is a power of two, and it is so aligned
// that a pointer which has run over its end comes back when one bit is cleared.
template <class T> class Ring {
public:
    explicit Ring(u32 size) : mask_(size - 1), storage_(3 * bytes()) {
        void* start = storage_.data();
        std::size_t room = storage_.size();
        first_ = static_cast<T*>(std::align(2 * bytes(), bytes(), start, room));
        std::uninitialized_value_construct_n(first_, size);
    }
    Ring(const Ring&) = delete;
    Ring& operator=(const Ring&) = delete;

    T& operator[](u32 count) const { return first_[count & mask_]; }
    T* data() const { return first_; }
    u32 mask() const { return mask_; }
    std::size_t bytes() const { return (std::size_t{mask_} + 1) * sizeof(T); }

private:
    u32 mask_;
    T* first_;
    std::vector<u8> storage_;
};

} // namespace wp
