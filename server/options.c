#include "server/options.h"

#include <getopt.h>

#include "base/text.h"
#include "server/net/listener.h"
#include "server/store/budget.h"

const char options_help[] =
    "usage: replayd [OPTION]...\n"
    "Serves replay tables from a store on disk, within a RAM budget. A GB is 2^30 bytes.\n"
    "\n"
    "  --ram-gb N         all the memory that it may use (default: a quarter of what there is)\n"
    "  --disk-gb N        the most for the data file (default: its size and 80% of what is free)\n"
    "  --dir PATH         the store's folder (default: ./" DEFAULT_STORE_DIR ")\n"
    "  --listen ENDPOINT  also serve on ipc://PATH or tcp://127.0.0.1:PORT; may be repeated\n"
    "  --insecure         allow --listen beyond loopback, where anyone may connect\n"
    "  --grace SECONDS    how long a stop waits for open writers (default: 10)\n"
    "  --owner-pid PID    stop when that process has gone\n"
    "  --temporary        start a new store, and delete it on stopping\n"
    "  --quiet            log only warnings and errors\n"
    "  --help, --version\n";

enum flag { RAM = 256, DISK, DIR, LISTEN, INSECURE, GRACE, OWNER, TEMPORARY, QUIET, HELP, VERSION };

static const struct option flags[] = {
    {"ram-gb", required_argument, NULL, RAM},      {"disk-gb", required_argument, NULL, DISK},
    {"dir", required_argument, NULL, DIR},         {"listen", required_argument, NULL, LISTEN},
    {"insecure", no_argument, NULL, INSECURE},     {"grace", required_argument, NULL, GRACE},
    {"owner-pid", required_argument, NULL, OWNER}, {"temporary", no_argument, NULL, TEMPORARY},
    {"quiet", no_argument, NULL, QUIET},           {"help", no_argument, NULL, HELP},
    {"version", no_argument, NULL, VERSION},       {0},
};

static replayd_status parse_number(enum flag flag, const char *text, double least, double most,
                                   double *number, replayd_error *error)
{
    if (text_to_number(text, number) && *number >= least && *number <= most)
        return REPLAYD_OK;
    return FAIL(error, REPLAYD_INVALID, "--%s takes a number from %.8g to %.8g, not \"%s\"",
                flags[flag - RAM].name, least, most, text);
}

static replayd_status parse_gb(enum flag flag, const char *text, uint64_t least_bytes,
                               uint64_t *bytes, replayd_error *error)
{
    double gb = 0;
    replayd_status status = parse_number(flag, text, (double)least_bytes / GB, 1e6, &gb, error);
    *bytes = status == REPLAYD_OK ? (uint64_t)(gb * GB) : 0;
    return status;
}

static replayd_status apply(struct options *options, enum flag flag, const char *value,
                            replayd_error *error)
{
    double number = 0;
    replayd_status status = REPLAYD_OK;
    switch (flag) {
    case RAM:
        return parse_gb(flag, value, LEAST_RAM_BYTES, &options->ram_bytes, error);
    case DISK:
        return parse_gb(flag, value, LEAST_DISK_BYTES, &options->disk_bytes, error);
    case GRACE:
        return parse_number(flag, value, 0, 1e6, &options->grace_seconds, error);
    case OWNER:
        status = parse_number(flag, value, 1, 1 << 22, &number, error);
        options->owner = status == REPLAYD_OK ? (pid_t)number : 0;
        return status;
    case DIR:
        options->dir = value;
        return value[0] ? REPLAYD_OK : FAIL(error, REPLAYD_INVALID, "--dir is empty");
    case LISTEN:
        if (options->endpoint_count == MAX_ENDPOINTS)
            return FAIL(error, REPLAYD_INVALID, "--listen may be given %d times", MAX_ENDPOINTS);
        options->endpoints[options->endpoint_count++] = value;
        return REPLAYD_OK;
    default:
        options->insecure |= flag == INSECURE;
        options->temporary |= flag == TEMPORARY;
        options->quiet |= flag == QUIET;
        options->help |= flag == HELP;
        options->version |= flag == VERSION;
        return REPLAYD_OK;
    }
}

/* getopt takes any unique prefix of a flag, and a later flag could make that prefix ambiguous. */
static bool is_spelled_out(const char *argument, enum flag flag)
{
    const char *rest = endpoint_after(argument + 2, flags[flag - RAM].name);
    return rest && (*rest == '\0' || *rest == '=');
}

replayd_status options_parse(struct options *options, int count, char **arguments,
                             replayd_error *error)
{
    *options = (struct options){.dir = DEFAULT_STORE_DIR, .grace_seconds = 10};
    replayd_status status = REPLAYD_OK;
    while (status == REPLAYD_OK && optind < count) {
        const char *argument = arguments[optind];
        int flag = getopt_long(count, arguments, "+:h", flags, NULL);
        if (flag == 'h')
            options->help = true;
        else if (flag == ':')
            status = FAIL(error, REPLAYD_INVALID, "%s needs a value", argument);
        else if (flag < RAM || !is_spelled_out(argument, (enum flag)flag))
            status = FAIL(error, REPLAYD_INVALID, "\"%s\" is not an option; see --help", argument);
        else
            status = apply(options, (enum flag)flag, optarg, error);
    }
    for (size_t i = 0; i < options->endpoint_count && status == REPLAYD_OK; i++)
        status = listener_check(options->endpoints[i], options->insecure, error);
    return status;
}
