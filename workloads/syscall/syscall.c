#include <sys/stat.h>
#include <unistd.h>

#include "measure.h"

static void five_system_calls(void) {
    if (close(dup(0)) != 0) err(1, "dup");
    (void)getpid();
    (void)getuid();
    umask(022);
}

int main(int argc, char** argv) {
    measure(iterations_from(argc, argv), five_system_calls);
    return 0;
}
