#pragma once

#include <array>

#include "arch/x86/vm/exit.hh"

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
    Exit = 30,  // no exception: a guest leaves for its host
    Retry = 31, // no exception: a device cannot answer yet, and the instruction will run again
};

struct Fault {
    Vector vector = Vector::DivideError;
    u32 error_code = 0;
    VirtAddr address = 0; // for CR2
    Exit exit = {};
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

    // The same from within an instruction, which can go on to raise a fault of its own.
    template <class Body> bool guard_within(const Body& body) {
        const auto outer = landing_;
        const bool completed = guard(body);
        landing_ = outer;
        return completed;
    }

    [[noreturn, gnu::noinline]] void raise(Vector vector, u32 error_code = 0,
                                           VirtAddr address = 0) {
        fault = {vector, error_code, address};
        __builtin_longjmp(landing_.data(), 1);
    }
    [[noreturn, gnu::noinline]] void raise(const Exit& exit) {
        fault = {.vector = Vector::Exit, .exit = exit};
        __builtin_longjmp(landing_.data(), 1);
    }

    Fault fault;

private:
    std::array<void*, 5> landing_{}; // as the compiler's own, quicker, setjmp wants it
};

} // namespace wp::x86
