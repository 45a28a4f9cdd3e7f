#pragma once

// Gets control back from a plug-in's hook that has crashed, or that ignores Ctrl-C.

#include <atomic>
#include <csetjmp>
#include <pthread.h>
#include <vector>

#include "base/types.hh"

namespace wp::traps {

// Where a signal jumps to, with its number, while a hook runs. Python's lock lets one run at a
// time.
inline sigjmp_buf* volatile landing = nullptr;
inline pthread_t hook_thread;
// SIGINT or SIGTERM came a moment ago, and the program's own handler may still be waiting its turn.
// A hook's caller clears this. If none does, the hook is stuck, and is left with SIGINT.
inline std::atomic<bool> overdue = false;

// Call on the thread that will run the hooks.
void arm();
// The frames of the last jump that lie within the library that holds `anchor`, as offsets.
std::vector<u64> stack_in(const void* anchor);

} // namespace wp::traps
