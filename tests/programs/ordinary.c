/* What ordinary programs ask of their kernel. Every line of output is the same natively. */
#include <fcntl.h>
#include <fenv.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static sigjmp_buf landing;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static long guarded;
static _Atomic long atomic;

static void* count(void* unused) {
    for (int n = 0; n < 20000; ++n) {
        ++atomic;
        pthread_mutex_lock(&mutex);
        ++guarded;
        pthread_mutex_unlock(&mutex);
    }
    pthread_exit(unused);
}

static void threads(void) {
    pthread_t all[4];
    for (int n = 0; n < 4; ++n) pthread_create(&all[n], NULL, count, NULL);
    for (int n = 0; n < 4; ++n) pthread_join(all[n], NULL);
    printf("threads %ld %ld\n", guarded, atomic);
}

static void caught(int number, siginfo_t* info, void* context) {
    (void)context;
    siglongjmp(landing, number * 100 + info->si_code);
}

static void signals(void) {
    const struct sigaction action = {.sa_sigaction = caught, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGFPE, &action, NULL);
    static volatile int step;
    static volatile double zero;
    static volatile long double wide = 1e4000L;
    static int* volatile nowhere;
    printf("signal %d\n", sigsetjmp(landing, 1));
    feenableexcept(FE_DIVBYZERO | FE_OVERFLOW);
    if (step++ == 0) *nowhere = 1;
    if (step == 2) zero = 1 / zero;
    if (step == 3) wide *= wide;
    fedisableexcept(FE_ALL_EXCEPT);
    fesetround(FE_UPWARD);
    printf("floats %La %a\n", wide / 3, (zero + 1) / 3);
}

static void descriptors(void) {
    int pair[2];
    struct epoll_event event = {EPOLLIN, {0}};
    const int poller = epoll_create1(0);
    printf("sockets %d\n", socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    epoll_ctl(poller, EPOLL_CTL_ADD, pair[0], &event);
    printf("write %zd\n", write(pair[1], "x", 1));
    printf("epoll %d\n", epoll_wait(poller, &event, 1, 0));

    char name[] = "/tmp/lock-XXXXXX";
    printf("lock %d\n", flock(mkstemp(name), LOCK_EX));
    printf("second lock %d\n", flock(open(name, O_RDONLY), LOCK_EX | LOCK_NB));
    unlink(name);
}

static void memory_and_filters(void) {
    char* page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    printf("entropy %zd\n", getrandom(page, 64, GRND_NONBLOCK));
    page[0] = 1;
    madvise(page, 4096, MADV_DONTNEED);
    printf("madvise %d\n", page[0]);

    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getppid, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog filter = {4, rules};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
    printf("seccomp %ld\n", syscall(SYS_getppid));
}

int main(void) {
    threads();
    signals();
    descriptors();
    memory_and_filters();
    return 42;
}
