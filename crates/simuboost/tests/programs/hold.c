/* A plugin that stops a replay in the middle of its interval for as long as the file `hold` in DIR exists, and
   meanwhile keeps a file `held` there. Its argument is dir=DIR.

   On a busy machine an interval can be too short to get that far. Its replay is then held as QEMU exits. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void (*callback)(unsigned, void *), int flags, void *data);
void qemu_plugin_register_atexit_cb(uint64_t id, void (*callback)(uint64_t, void *), void *data);
void *qemu_plugin_scoreboard_new(unsigned long size) __attribute__((weak));

/* More than a tick of the guest's timer, so that QEMU has answered the command that started the replay. */
enum { BLOCKS_BEFORE_HOLDING = 120000 };

int qemu_plugin_version;
static char hold[4096], held[4096];
static uint64_t blocks;

__attribute__((constructor)) static void choose_version(void) {
    qemu_plugin_version = qemu_plugin_scoreboard_new ? 2 : 1;
}

static void wait_while_held(void) {
    if (access(hold, F_OK)) return;
    close(creat(held, 0600));
    while (!access(hold, F_OK)) usleep(10000);
    unlink(held);
}

static void executed(unsigned cpu, void *data) {
    if (++blocks == BLOCKS_BEFORE_HOLDING) wait_while_held();
}

/* A QEMU that has run nothing was only started to try the plugin. */
static void exiting(uint64_t id, void *data) {
    if (blocks > 0 && blocks < BLOCKS_BEFORE_HOLDING) wait_while_held();
}

static void translated(uint64_t id, void *block) { qemu_plugin_register_vcpu_tb_exec_cb(block, executed, 0, NULL); }

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    snprintf(hold, sizeof hold, "%s/hold", argv[0] + sizeof "dir");
    snprintf(held, sizeof held, "%s/held", argv[0] + sizeof "dir");
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
    qemu_plugin_register_atexit_cb(id, exiting, NULL);
    return 0;
}
