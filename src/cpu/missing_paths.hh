#pragma once

#include <deque>
#include <string>

#include "arch/x86/cpu.hh"

namespace wp {

// The last paths that Linux has told programs do not exist. Looking changes nothing in the guest.
class MissingPaths {
public:
    explicit MissingPaths(const Ram& ram) : ram_(ram) {}

    // A CPU is back in user mode, and had `number` in RAX when it left.
    void returned(const x86::Cpu& cpu, u64 number) {
        constexpr u64 no_entry = -u64{2};
        if (cpu.regs[x86::Rax] == no_entry) [[unlikely]]
            note(cpu, number);
    }

    std::deque<std::string> paths; // the newest last

private:
    void note(const x86::Cpu& cpu, u64 number);

    const Ram& ram_;
};

} // namespace wp
