#pragma once

#include <array>

#include "base/types.hh"

namespace wp::x86 {

enum class Vector : u8 {
    DivideError = 0,
    Debug = 1,
    Nmi = 2,
    Breakpoint = 3,
    InvalidOpcode = 6,
    DeviceNotAvailable = 7,
    DoubleFault = 8,
    InvalidTss = 10,
    NotPresent = 11,
    StackFault = 12,
    GeneralProtection = 13,
    PageFault = 14,
    X87Error = 16,
    AlignmentCheck = 17,
    SimdError = 19,
    Retry = 31, // no exception: a device cannot answer yet, and the instruction will run again
};

struct Fault {
    Vector vector = Vector::DivideError;
    u32 error_code = 0;
    VirtAddr address = 0; // for CR2
};

// Abandons an instruction from any depth. Wrong paths fault all the time, so this is a longjmp and
// not a C++ exception; no frame that it crosses may own anything.
class FaultGate {
public:
    // Runs `body`, and returns false if it raised a fault.
    template <class Body> [[gnu::noinline]] bool guard(const Body& body) {
        if (__builtin_setjmp(landing_.data()) != 0) return false;
        body();
        return true;
    }

    [[noreturn, gnu::noinline]] void raise(Vector vector, u32 error_code = 0,
                                           VirtAddr address = 0) {
        fault = {vector, error_code, address};
        __builtin_longjmp(landing_.data(), 1);
    }

    Fault fault;

private:
    std::array<void*, 5> landing_{}; // as the compiler's own, quicker, setjmp wants it
};

} // namespace wp::x86
