/*
 * How long a wrong path lasts: the most dependent additions that can come before a load which still
 * touches its line, or -1 if the load never does.
 */
#include "probe.h"
#include "ring.h"
#include "snippet.h"
#include "touch.h"

enum { ROUNDS = 25, MOST_ADDITIONS = 64, FEWEST_LESSONS = 6 };

/* Goes the usual way if `leave` is zero, and then reads `line`. `slow` holds zero. */
typedef void site(const uint8_t* line, uint64_t leave, const uint64_t* slow);

/* A long loop gives every run the same history, so no predictor can tell the last from a lesson. */
SNIPPET(forget_history, "mov $200, %ecx; 1: dec %ecx; jnz 1b; xor %eax, %eax; lfence");

/*
 * Each ends in a branch to the exit, and the additions go to RDI. A branch and the additions wait
 * for the same miss, so the front end has no say. The slow branch waits for three products more.
 */
SNIPPET(late_branch, "mov (%rdx), %rax; cmp %rax, %rsi; {disp32} jnz .");
SNIPPET(slow_branch, "mov (%rdx), %rax; imul $1, %rax, %rcx; " TIMES(
                         2, "imul $1, %rcx, %rcx") "; cmp %rcx, %rsi; {disp32} jnz .");
SNIPPET(quick_return, "call .");
SNIPPET(addition, "add %rax, %rdi");
SNIPPET(read_line, "movzbl (%rdi), %ecx; lfence");
SNIPPET(plain_exit, "ret");
SNIPPET(diverted_exit, "lea 1f(%rip), %rcx; mov %rcx, (%rsp); ret; 1: ret");

static site* current;

static void train_then_leave(const struct lines* lines) {
    static unsigned turn;
    const unsigned lessons = FEWEST_LESSONS + ++turn % 5;
    (void)*(volatile uint8_t*)(lines->watched - (uintptr_t)lines->watched % PAGE + PAGE - 1);
    for (unsigned n = 0; n <= lessons; ++n) {
        evict(lines->slow);
        current(n == lessons ? lines->watched : lines->decoy, n == lessons, lines->slow);
    }
}

static int window(const struct lines* lines, const struct snippet* branch,
                  const struct snippet* exit) {
    int reached = -1;
    for (int too_many = MOST_ADDITIONS; reached + 1 < too_many;) {
        const int additions = (reached + too_many) / 2;
        uint8_t* const code = allocate(PAGE);
        uint8_t* const wrong_path = append(append(code, &forget_history, 1), branch, 1);
        uint8_t* const end = append(append(wrong_path, &addition, additions), &read_line, 1);
        aim(wrong_path, end);
        append(end, exit, 1);
        current = (site*)code;
        *(percent_touched(lines, train_then_leave, ROUNDS) > 50 ? &reached : &too_many) = additions;
        release(code, PAGE);
    }
    return reached;
}

void probe_wrong_path_windows(const struct lines* lines) {
    report("quick_return_window", window(lines, &quick_return, &diverted_exit));
    report("late_branch_window", window(lines, &late_branch, &plain_exit));
    report("slow_branch_window", window(lines, &slow_branch, &plain_exit));
}
