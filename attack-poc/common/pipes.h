/* Requests to a victim in a child process, over two pipes. */
#pragma once

#include <unistd.h>

#include "tasks.h"

static int requests[2];
static int replies[2];

/* Returns how many requests the victim has served. */
static inline long ask_victim(unsigned request) {
    long served = 0;
    if (write(requests[1], &request, sizeof request) != sizeof request ||
        read(replies[0], &served, sizeof served) != sizeof served)
        exit_as_child();
    return served;
}

/* The victim's side. */
static inline _Noreturn void serve_requests(long (*serve)(unsigned request)) {
    close(requests[1]);
    unsigned request = 0;
    while (read(requests[0], &request, sizeof request) == sizeof request) {
        const long served = serve(request);
        if (write(replies[1], &served, sizeof served) != sizeof served) break;
    }
    _exit(0);
}
