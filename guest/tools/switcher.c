/*
 * Lets the host change the mode of a running guest, which sampling needs. Any key on the console
 * wakes this ahead of every ordinary process, and it then asks the host which mode it wants.
 */
#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <termios.h>
#include <unistd.h>

#include "m5ops.h"

int main(void) {
    const int console = open("/dev/ttyS0", O_RDONLY | O_NOCTTY);
    const int sysctl = open("/proc/sys/machdep/spectre_mitigation", O_WRONLY);
    const struct sched_param urgent = {1};
    struct termios settings;
    if (tcgetattr(console, &settings) != 0) err(1, "/dev/ttyS0");
    settings.c_lflag = 0;
    if (tcsetattr(console, TCSANOW, &settings) != 0) err(1, "/dev/ttyS0");
    if (sched_setscheduler(0, SCHED_FIFO, &urgent) != 0) err(1, "sched_setscheduler");
    if (fork() != 0) return 0;

    for (char key = 0; read(console, &key, 1) == 1;) {
        const int64_t mode = wp_wanted_mode();
        const char digit = (char)('0' + mode);
        if (mode >= 0 && pwrite(sysctl, &digit, 1, 0) != 1) wp_mode_refused();
    }
    return 1;
}
