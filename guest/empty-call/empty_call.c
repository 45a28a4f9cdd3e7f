#include <sys/syscall.h>
#include <unistd.h>

#include "measure.h"

static void empty_call(void) { syscall(SYS_afs_syscall); }

int main(int argc, char** argv) {
    measure(iterations_from(argc, argv), empty_call);
    return 0;
}
