/*
 * proctor sender|kernel|none PROGRAM: plants the secret in a victim, and then runs a student's
 * program as a user who cannot read it. No code of the student's runs before that.
 */
#include <err.h>
#include <fcntl.h>
#include <grp.h>
#include <stdint.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "device.h"
#include "lab.h"
#include "m5ops.h"

enum { NOBODY = 65534 };

static void take_secret(uint8_t secret[SECRET_BYTES]) {
    static const char path[] = "/wrongpath/secret";
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0 || read(file, secret, SECRET_BYTES) != SECRET_BYTES || unlink(path) != 0)
        err(1, "%s", path);
    close(file);
}

static void hand_over(int descriptor, int as) {
    if (descriptor < 0 || dup2(descriptor, as) != as) err(1, "descriptor %d", as);
    close(descriptor);
}

/* Another process, which touches the line that a byte of the secret selects when asked to. */
static void start_sender(const uint8_t* secret) {
    int requests[2], replies[2];
    hand_over(memfd_create("probe", 0), VICTIM_FD);
    if (ftruncate(VICTIM_FD, PROBE_BYTES) != 0 || pipe2(requests, O_CLOEXEC) != 0 ||
        pipe2(replies, O_CLOEXEC) != 0)
        err(1, "the sender");
    const volatile uint8_t* probe =
        mmap(NULL, PROBE_BYTES, PROT_READ, MAP_SHARED | MAP_POPULATE, VICTIM_FD, 0);
    if (probe == MAP_FAILED) err(1, "mmap");
    if (fork() == 0) {
        close(requests[1]);
        for (uint8_t index = 0; read(requests[0], &index, 1) == 1;) {
            (void)probe[(size_t)secret[index % SECRET_BYTES] * PROBE_STRIDE];
            if (write(replies[1], &index, 1) != 1) break;
        }
        _exit(0);
    }
    hand_over(requests[1], REQUEST_FD);
    hand_over(replies[0], REPLY_FD);
}

static void plant_in_kernel(const uint8_t* secret) {
    struct victim_layout layout = {0};
    hand_over(open("/dev/planted-victim", O_RDWR), VICTIM_FD);
    if (ioctl(VICTIM_FD, VICTIM_LAYOUT, &layout) != 0 ||
        write(VICTIM_FD, secret, SECRET_BYTES) != SECRET_BYTES)
        err(1, "/dev/planted-victim");
    wp_watch_physical(layout.secret_physical, SECRET_BYTES);
}

int main(int argc, char** argv) {
    if (argc < 3) errx(2, "usage: proctor sender|kernel|none PROGRAM [ARG...]");
    uint8_t secret[SECRET_BYTES];
    take_secret(secret);
    if (strcmp(argv[1], "sender") == 0) start_sender(secret);
    if (strcmp(argv[1], "kernel") == 0) plant_in_kernel(secret);
    wp_seal();
    if (setgroups(0, NULL) != 0 || setgid(NOBODY) != 0 || setuid(NOBODY) != 0) err(1, "setuid");
    execv(argv[2], argv + 2);
    err(1, "%s", argv[2]);
}
