#pragma once

#include "arch/x86/fault.hh"

namespace wp::x86 {

// What makes a CPU enter a handler.
struct Event {
    // Numbered as in the control blocks of SVM and VMX. They leave 1 unused, so that is None.
    enum Kind : u8 { External, None, Nmi, Exception, Software, DebugTrap, SoftwareException };

    Kind kind = None;
    u8 vector = 0;
    bool has_error_code = false;
    u32 error_code = 0;
    u8 length = 0;        // of the instruction that the handler returns behind
    bool resumes = false; // the flags are pushed with RF

    bool from_software() const { return kind >= Software; }
    auto bools() const { return std::tie(has_error_code, resumes); }
};

constexpr Event event_of(const Fault& fault) {
    const Vector vector = fault.vector;
    const bool has_error_code = vector == Vector::DoubleFault || vector == Vector::AlignmentCheck ||
                                (vector >= Vector::InvalidTss && vector <= Vector::PageFault);
    return {Event::Exception,       static_cast<u8>(vector), has_error_code, fault.error_code, 0,
            vector != Vector::Debug};
}

} // namespace wp::x86
