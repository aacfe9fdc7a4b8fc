/* A store's data file, which its server writes, and which learners on that machine read. */
#ifndef BASE_DATA_FILE_H
#define BASE_DATA_FILE_H

#include <stdint.h>

#define STORE_DATA_NAME "data.mdb"

struct file_range {
    uint64_t offset, size;
};

/* Two processes of one machine get the same mark only if they have the same file open. 0 if
 * `descriptor` is no regular file. */
uint64_t data_file_mark(int descriptor);

/* Reads all of `range`. Returns 0, an errno, or ENODATA if the file ends before that. */
int data_file_read(int descriptor, struct file_range range, uint8_t *out);

#endif
