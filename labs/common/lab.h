/* What the proctor hands to a student's program. */
#pragma once

enum { SECRET_BYTES = 16 };

/* Descriptors. The victim is shared memory in lab 1, and /dev/planted-victim in lab 3. */
enum { VICTIM_FD = 10, REQUEST_FD, REPLY_FD };
