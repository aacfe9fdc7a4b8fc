#include "base/data_file.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/random.h"

uint64_t data_file_mark(int descriptor)
{
    struct stat status;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode))
        return 0;
    return random_mix(random_mix(status.st_dev) ^ status.st_ino);
}

int data_file_read(int descriptor, struct file_range range, uint8_t *out)
{
    for (uint64_t done = 0; done < range.size;) {
        ssize_t count =
            pread(descriptor, out + done, range.size - done, (off_t)(range.offset + done));
        if (count > 0)
            done += (uint64_t)count;
        else if (count == 0 || errno != EINTR)
            return count == 0 ? ENODATA : errno;
    }
    return 0;
}
