/*
 * The part of QEMU's plugin interface that QEMU 7.2 and all later versions have. See docs/plugins.md.
 *
 * Include this in one source file of a plugin, and define qemu_plugin_install there. The library then loads in each of
 * those versions, whereas one that is built with QEMU's own header loads only in some.
 */
#ifndef SIMUBOOST_PLUGIN_H
#define SIMUBOOST_PLUGIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* QEMU's own structures. A block and its instructions are valid only during their translation. */
struct qemu_plugin_tb;
struct qemu_plugin_insn;
struct qemu_plugin_hwaddr;

/* The `flags` of a callback that reads no registers. */
enum { QEMU_PLUGIN_CB_NO_REGS = 0 };
/* The `kinds` of access that a callback wants. QEMU 7.2 does not keep the first two apart reliably. */
enum { QEMU_PLUGIN_MEM_R = 1, QEMU_PLUGIN_MEM_W = 2, QEMU_PLUGIN_MEM_RW = 3 };

/* The plugin defines this. QEMU calls it once with the plugin's arguments; any result but 0 is a failure. */
int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv);

/* A block and its instructions. */
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *);
uint64_t qemu_plugin_tb_vaddr(const struct qemu_plugin_tb *);
struct qemu_plugin_insn *qemu_plugin_tb_get_insn(const struct qemu_plugin_tb *, size_t index);
uint64_t qemu_plugin_insn_vaddr(const struct qemu_plugin_insn *);
size_t qemu_plugin_insn_size(const struct qemu_plugin_insn *);
/* The caller frees the text. */
char *qemu_plugin_insn_disas(const struct qemu_plugin_insn *);

/* During a translation, these ask for a callback at each entry of the block, start of the instruction, or access. */
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *, void (*callback)(unsigned cpu, void *data),
                                          int flags, void *data);
void qemu_plugin_register_vcpu_insn_exec_cb(struct qemu_plugin_insn *, void (*callback)(unsigned cpu, void *data),
                                            int flags, void *data);
void qemu_plugin_register_vcpu_mem_cb(struct qemu_plugin_insn *,
                                      void (*callback)(unsigned cpu, uint32_t info, uint64_t vaddr, void *data),
                                      int flags, int kinds, void *data);

/* In the callback of an access: its size as a power of two, its direction, and where it leads. */
unsigned qemu_plugin_mem_size_shift(uint32_t info);
bool qemu_plugin_mem_is_store(uint32_t info);
struct qemu_plugin_hwaddr *qemu_plugin_get_hwaddr(uint32_t info, uint64_t vaddr);
bool qemu_plugin_hwaddr_is_io(const struct qemu_plugin_hwaddr *);
uint64_t qemu_plugin_hwaddr_phys_addr(const struct qemu_plugin_hwaddr *);

/* Appends text to the interval's plugin.log. */
void qemu_plugin_outs(const char *);

/* These two differ between versions. Use simuboost_on_translation and simuboost_on_exit instead. */
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(void *, void *), void *data);
void qemu_plugin_register_atexit_cb(uint64_t id, void (*callback)(void), void *data);

/* QEMU reads the version before it tells its own, so it is chosen by what this QEMU exports. */
void *qemu_plugin_scoreboard_new(size_t size) __attribute__((weak));
int64_t **qmp_query_version(void *error) __attribute__((weak));
int qemu_plugin_version;

/* QEMU 7.2 accepts interface versions up to 1; 10.0 those from 2, which brought scoreboards; and 11.1 those from 7. */
__attribute__((constructor)) static void simuboost_choose_version(void)
{
    int64_t *release = qmp_query_version ? *qmp_query_version(NULL) : NULL;
    qemu_plugin_version = release && release[0] * 100 + release[1] >= 1101 ? 7 : qemu_plugin_scoreboard_new ? 2 : 1;
}

static void (*simuboost_translated)(struct qemu_plugin_tb *);

static inline void simuboost_pass_block(void *first, void *second)
{
    simuboost_translated(qemu_plugin_version >= 7 ? first : second);
}

/* Asks for a callback for each block of guest code, before it first runs. */
static inline void simuboost_on_translation(uint64_t id, void (*callback)(struct qemu_plugin_tb *))
{
    simuboost_translated = callback;
    qemu_plugin_register_vcpu_tb_trans_cb(id, simuboost_pass_block, NULL);
}

/* Asks for a callback when the interval has ended. */
static inline void simuboost_on_exit(uint64_t id, void (*callback)(void))
{
    qemu_plugin_register_atexit_cb(id, callback, NULL);
}

#endif
