/*
 * The kinds of kernel operation that LEBench times (Ren and others, 2019). It prints the
 * nanoseconds that each took. The counts make them all about equally long without mitigations.
 */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "measure.h"
#include "tasks.h"

enum { PAGE = 4096, FEW = 10, MANY = 300, BIG_BYTES = MANY * PAGE };

static char buffer[BIG_BYTES];
static int file, sockets[2], to_child[2], from_child[2], watchers[2];
static struct pollfd idle[MANY];

static void must(long result) {
    if (result < 0) err(1, "an operation");
}

static void get_pid(int size) { must(syscall(SYS_getpid, size)); }
static void read_pages(int pages) { must(pread(file, buffer, (size_t)pages * PAGE, 0)); }
static void write_pages(int pages) { must(pwrite(file, buffer, (size_t)pages * PAGE, 0)); }
static void poll_some(int count) { must(poll(idle, (nfds_t)count, 0)); }

static void switch_there_and_back(int bytes) {
    must(write(to_child[1], buffer, (size_t)bytes));
    must(read(from_child[0], buffer, (size_t)bytes));
}

static void send_and_receive(int bytes) {
    must(send(sockets[0], buffer, (size_t)bytes, 0));
    must(recv(sockets[1], buffer, (size_t)bytes, MSG_WAITALL));
}

static void map(int pages, int touched, int flags) {
    const size_t bytes = (size_t)pages * PAGE;
    volatile char* start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | flags, file, 0);
    must(start == MAP_FAILED ? -1 : 0);
    for (size_t n = 0; n < (size_t)touched; ++n)
        if (flags)
            start[n * PAGE] = 1;
        else
            (void)start[n * PAGE];
    must(munmap((void*)start, bytes));
}
static void map_and_unmap(int pages) { map(pages, 0, 0); }
static void fault_in_file(int pages) { map(pages, pages, 0); }
static void fault_in_memory(int pages) { map(pages, pages, MAP_ANONYMOUS); }

static void select_some(int count) {
    fd_set set = {0};
    for (int n = 0; n < count; ++n) FD_SET(idle[n].fd, &set);
    must(select(idle[count - 1].fd + 1, NULL, &set, NULL, &(struct timeval){0}));
}

static void epoll_some(int count) {
    static struct epoll_event events[MANY];
    must(epoll_wait(watchers[count == MANY], events, count, 0));
}

static void fork_and_wait(int status) {
    const pid_t child = fork();
    if (child == 0) _exit(status);
    must(waitpid(child, NULL, 0));
}

static void* do_nothing(void* argument) { return argument; }

static void start_threads(int count) {
    for (int n = 0; n < count; ++n) {
        pthread_t thread = 0;
        must(-pthread_create(&thread, NULL, do_nothing, NULL));
        pthread_join(thread, NULL);
    }
}

static const struct {
    const char* name;
    void (*run)(int size);
    int size;
    int count;
} operations[] = {
    {"getpid", get_pid, 0, 1000},
    {"context switch", switch_there_and_back, 1, 40},
    {"small read", read_pages, 1, 250},
    {"big read", read_pages, MANY, 2},
    {"small write", write_pages, 1, 200},
    {"big write", write_pages, MANY, 1},
    {"mmap and munmap", map_and_unmap, FEW, 30},
    {"small page fault", fault_in_file, 1, 30},
    {"big page fault", fault_in_memory, MANY / 3, 1},
    {"fork", fork_and_wait, 0, 1},
    {"thread", start_threads, 1, 10},
    {"small send", send_and_receive, 1, 120},
    {"big send", send_and_receive, 96000, 6},
    {"small select", select_some, FEW, 80},
    {"big select", select_some, MANY, 4},
    {"small poll", poll_some, FEW, 110},
    {"big poll", poll_some, MANY, 4},
    {"small epoll", epoll_some, FEW, 100},
    {"big epoll", epoll_some, MANY, 4},
};
enum { OPERATIONS = sizeof operations / sizeof *operations };

static void prepare(void) {
    pin_to(0);
    must(pipe(to_child) | pipe(from_child) | socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    if (fork() == 0) {
        close(to_child[1]);
        while (read(to_child[0], buffer, 1) == 1) must(write(from_child[1], buffer, 1));
        _exit(0);
    }
    must(file = open("/tmp", O_TMPFILE | O_RDWR, 0600));
    write_pages(MANY);
    for (int n = 0; n < 2; ++n) must(watchers[n] = epoll_create1(0));
    for (int n = 0; n < MANY; ++n) {
        idle[n] = (struct pollfd){socket(AF_INET, SOCK_DGRAM, 0), POLLOUT, 0};
        for (int which = n < FEW ? 0 : 1; which < 2; ++which)
            must(epoll_ctl(watchers[which], EPOLL_CTL_ADD, idle[n].fd,
                           &(struct epoll_event){.events = EPOLLOUT}));
    }
}

int main(int argc, char** argv) {
    const long iterations = iterations_from(argc, argv);
    prepare();
    for (int n = 0; n < OPERATIONS; ++n) operations[n].run(operations[n].size);

    uint64_t times[OPERATIONS + 1];
    m5_work_begin(0, 0);
    for (int n = 0; n < OPERATIONS; ++n) {
        times[n] = m5_rpns();
        for (long done = 0; done < iterations * operations[n].count; ++done)
            operations[n].run(operations[n].size);
    }
    times[OPERATIONS] = m5_rpns();
    m5_work_end(0, 0);
    for (int n = 0; n < OPERATIONS; ++n)
        printf("%s: %.1f\n", operations[n].name,
               (double)(times[n + 1] - times[n]) / (double)(iterations * operations[n].count));
}
