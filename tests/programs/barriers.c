/* Prints what the one-way IBPB prctl answers, step by step. */
#include <errno.h>
#include <stdio.h>

#include "tasks.h"

static void set(int selector, unsigned long value) {
    const int refused = prctl(PR_SET_SPECULATION_CTRL, selector, value, 0, 0);
    printf("%s ", refused ? strerrorname_np(errno) : "ok");
    printf("%d\n", prctl(PR_GET_SPECULATION_CTRL, WP_SPEC_IBPB_MODE, 0, 0, 0));
}

int main(void) {
    set(WP_SPEC_IBPB_MODE, 3);
    set(WP_SPEC_IBPB_MODE, WP_IBPB_SANDBOX);
    set(WP_SPEC_IBPB_MODE, WP_IBPB_PROTECT);
    set(PR_SPEC_INDIRECT_BRANCH, PR_SPEC_DISABLE);
    set(WP_SPEC_IBPB_MODE, WP_IBPB_BOTH);
    return 0;
}
