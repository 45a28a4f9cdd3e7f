/* Asks once, without waiting, whether there is input, and prints the answer. */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/select.h>
#include <unistd.h>

static long ask(const char* way) {
    if (strcmp(way, "poll") == 0) return poll(&(struct pollfd){dup(0), POLLIN, 0}, 1, 0);
    if (strcmp(way, "select") == 0) {
        fd_set set;
        FD_ZERO(&set);
        FD_SET(0, &set);
        return select(1, &set, NULL, NULL, &(struct timeval){0, 0});
    }
    if (strcmp(way, "epoll") == 0) {
        struct epoll_event event = {.events = EPOLLIN};
        const int set = epoll_create1(0);
        epoll_ctl(set, EPOLL_CTL_ADD, 0, &event);
        return epoll_wait(set, &event, 1, 0);
    }
    if (strcmp(way, "splice") == 0) {
        int ends[2];
        return pipe(ends) == 0 ? splice(0, NULL, ends[1], NULL, 1, SPLICE_F_NONBLOCK) : -1;
    }
    int bytes = 0;
    ioctl(0, FIONREAD, &bytes);
    return bytes;
}

int main(int argc, char** argv) { return argc < 2 || printf("%ld\n", ask(argv[1])) < 0; }
