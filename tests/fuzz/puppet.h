/* A socket for the real library to talk to, whose answers come from a function. */
#ifndef TESTS_FUZZ_PUPPET_H
#define TESTS_FUZZ_PUPPET_H

#include "tests/fuzz/record.h"

/* It runs on the puppet's thread, for all but pings and reservations. The answer to WIRE_WELCOME
 * starts with the u16 version, and the others' bodies are as on the wire. */
typedef struct record puppet_script(struct record request);

/* The answer to WIRE_WELCOME that a real server gives. */
struct record puppet_welcome(void);

/* Once this returns, the script before it is not running. With NULL, requests are refused. */
void puppet_follow(puppet_script *script);

/* Starts the puppet if need be; it lasts as long as the process. NULL if the library refuses it. */
replayd_client *puppet_connect(double timeout_seconds);

#endif
