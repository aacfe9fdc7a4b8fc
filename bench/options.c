#include "bench/options.h"

#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"

const char options_usage[] =
    "usage: replayd-bench run PATH... [FLAGS]\n"
    "\n"
    "Stores the .npz episodes in each PATH in a temporary replayd, samples them, checks each\n"
    "batch against its source, and reports density, speed and memory.\n"
    "\n"
    "  --ram-gb N        the server's RAM budget (default: the server's)\n"
    "  --steps N         steps to insert, repeating the episodes as needed (50000)\n"
    "  --batch BxT       B windows of T steps (16x65)\n"
    "  --device cuda:N   deliver batches to this GPU\n"
    "  --json            report as JSON\n"
    "  --capacity N      the table's; steps past it are inserted while sampling (none)\n"
    "  --compression C   best, auto or fast (best)\n"
    "  --flush-every N   flush after every N steps\n"
    "  --work-ms N       keep a core busy this long for each batch, as a learner would (0)\n"
    "  --seconds N       how long to time sampling, and then memcpy (3)\n"
    "  --dir PATH        the folder to put the temporary store in\n"
    "\n"
    "Numbers take fractions and exponents: 0.25, 5e6. A GB is 2^30 bytes.\n";

/* Each parser returns NULL, or what it expected instead. */

static const char *parse_count(const char *text, uint64_t *count)
{
    double number;
    if (!text_to_number(text, &number) || number < 1 || number > 1e14 || number != floor(number))
        return "a whole number from 1 to 1e14";
    *count = (uint64_t)number;
    return NULL;
}

static const char *parse_positive(const char *text, double *number)
{
    return text_to_number(text, number) && *number > 0 ? NULL : "a number above 0";
}

static const char *parse_batch(const char *text, struct options *options)
{
    char batch_size[32], length[32], extra;
    if (sscanf(text, "%31[^x]x%31s%c", batch_size, length, &extra) != 2 ||
        parse_count(batch_size, &options->batch_size) || parse_count(length, &options->length))
        return "windows x steps, such as 16x65";
    return NULL;
}

static const char *parse_compression(const char *text, replayd_compression *compression)
{
    static const char *const names[] = {[REPLAYD_COMPRESSION_AUTO] = "auto",
                                        [REPLAYD_COMPRESSION_BEST] = "best",
                                        [REPLAYD_COMPRESSION_FAST] = "fast"};
    for (*compression = 0; *compression < COUNT_OF(names); ++*compression)
        if (strcmp(text, names[*compression]) == 0)
            return NULL;
    return "best, auto or fast";
}

/* Above any character, which is how getopt reports an unknown short flag. */
enum flag {
    RAM_GB = 256,
    STEPS,
    BATCH,
    DEVICE,
    JSON,
    CAPACITY,
    COMPRESSION,
    FLUSH_EVERY,
    WORK_MS,
    SECONDS,
    DIR,
};

static const struct option flags[] = {
    {"ram-gb", required_argument, NULL, RAM_GB},
    {"steps", required_argument, NULL, STEPS},
    {"batch", required_argument, NULL, BATCH},
    {"device", required_argument, NULL, DEVICE},
    {"json", no_argument, NULL, JSON},
    {"capacity", required_argument, NULL, CAPACITY},
    {"compression", required_argument, NULL, COMPRESSION},
    {"flush-every", required_argument, NULL, FLUSH_EVERY},
    {"work-ms", required_argument, NULL, WORK_MS},
    {"seconds", required_argument, NULL, SECONDS},
    {"dir", required_argument, NULL, DIR},
    {"help", no_argument, NULL, 'h'},
    {0},
};

static const char *parse_flag(int flag, const char *text, struct options *options)
{
    double number;
    switch (flag) {
    case RAM_GB:
        options->ram_gb = text;
        return parse_positive(text, &number);
    case STEPS:
        return parse_count(text, &options->steps);
    case BATCH:
        return parse_batch(text, options);
    case DEVICE:
        options->device = text;
        return NULL;
    case JSON:
        options->json = true;
        return NULL;
    case CAPACITY:
        return parse_count(text, &options->capacity);
    case COMPRESSION:
        return parse_compression(text, &options->compression);
    case FLUSH_EVERY:
        return parse_count(text, &options->flush_every);
    case WORK_MS:
        return text_to_number(text, &options->work_ms) && options->work_ms >= 0
                   ? NULL
                   : "a number, 0 or more";
    case SECONDS:
        return parse_positive(text, &options->seconds);
    case DIR:
        options->dir = text;
        return *text ? NULL : "a folder";
    default:
        options->help = true;
        return NULL;
    }
}

replayd_status options_parse(int count, char **arguments, struct options *options,
                             replayd_error *error)
{
    *options = (struct options){.steps = 50000,
                                .capacity = REPLAYD_UNLIMITED,
                                .batch_size = 16,
                                .length = 65,
                                .compression = REPLAYD_COMPRESSION_BEST,
                                .seconds = 3};
    for (int flag, index = 0; (flag = getopt_long(count, arguments, ":h", flags, &index)) != -1;) {
        if (flag == ':')
            return FAIL(error, REPLAYD_INVALID, "%s needs a value", arguments[optind - 1]);
        if (flag == '?' && optopt > 0 && optopt < RAM_GB)
            return FAIL(error, REPLAYD_INVALID, "unknown flag -%c", optopt);
        if (flag == '?')
            return FAIL(error, REPLAYD_INVALID, "unknown flag %s", arguments[optind - 1]);
        const char *expected = parse_flag(flag, optarg, options);
        if (expected)
            return FAIL(error, REPLAYD_INVALID, "--%s: expected %s, got \"%s\"", flags[index].name,
                        expected, optarg);
    }
    options->paths = arguments + optind;
    if (optind == count && !options->help)
        return FAIL(error, REPLAYD_INVALID, "name a .npz episode, or a folder of them");
    return REPLAYD_OK;
}
