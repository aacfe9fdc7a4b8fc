#include "tests/bench/program.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

void program_start(struct program *program, const char *const *arguments)
{
    program->out_file = memfd_create("out", MFD_CLOEXEC);
    program->err_file = memfd_create("err", MFD_CLOEXEC);
    program->pid = fork();
    assert_true(program->pid >= 0);
    if (program->pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        setpgid(0, 0);
        signal(SIGINT, SIG_DFL); /* tests that run in a shell's background inherit SIG_IGN */
        dup2(program->out_file, STDOUT_FILENO);
        dup2(program->err_file, STDERR_FILENO);
        execv(arguments[0], (char *const *)arguments);
        _exit(127);
    }
}

static void collect(int file, char *text, size_t size)
{
    ssize_t length = pread(file, text, size - 1, 0);
    assert_true(length >= 0);
    text[length] = '\0';
    close(file);
}

void program_expect(struct program *program, int status)
{
    int end;
    assert_int_equal(waitpid(program->pid, &end, 0), program->pid);
    collect(program->out_file, program->out, sizeof program->out);
    collect(program->err_file, program->err, sizeof program->err);
    int actual = WIFEXITED(end) ? WEXITSTATUS(end) : 128 + WTERMSIG(end);
    if (actual != status)
        fail_msg("status %d, not %d:\n%s%s", actual, status, program->out, program->err);
}

double program_figure(const struct program *program, const char *key)
{
    char label[64];
    snprintf(label, sizeof label, "\"%s\": ", key);
    assert_contains(program->out, label);
    return strtod(strstr(program->out, label) + strlen(label), NULL);
}

bool is_close(double a, double b)
{
    return fabs(a / b - 1) < 1e-6;
}
