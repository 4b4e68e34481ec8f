/* Preloaded into a target, it hides every instruction set newer than the CPU that $CONVFUZZ_CPU names.
 *
 * Linux can make the CPUID instruction fault. The handler below answers it in the CPU's place, and
 * everything else runs at full speed. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

/* What `git bisect run` and our reproducers take for "cannot tell". */
#define CANNOT_TELL 125
#define BIT(n) (1u << (n))
#define COUNT(array) (sizeof array / sizeof *array)

enum level { SSE4, AVX2, AVX512, AVX512_VNNI, NEWER };
static const char *const names[] = {"sse4", "avx2", "avx512", "avx512-vnni"};
enum { EAX, EBX, ECX, EDX };

/* Feature bits, with the first level that has them. Those for cryptography pick no kernel, and are left out so that
 * an AVX2 machine with them, such as a Zen 3, needs no mask to run as `avx2`. */
static const struct features {
  unsigned leaf, subleaf, place, bits;
  enum level level;
} table[] = {
    {1, 0, ECX, BIT(19) | BIT(20), SSE4},                                    /* SSE4.1, SSE4.2 */
    {1, 0, ECX, BIT(12) | BIT(28) | BIT(29), AVX2},                          /* FMA, AVX, F16C */
    {7, 0, EBX, BIT(3) | BIT(5) | BIT(8), AVX2},                             /* BMI1, AVX2, BMI2 */
    {7, 0, EBX, BIT(16) | BIT(17) | BIT(28) | BIT(30) | BIT(31), AVX512},    /* F, DQ, CD, BW, VL */
    {7, 0, ECX, BIT(11), AVX512_VNNI},                                       /* VNNI */
    {7, 0, EBX, BIT(21) | BIT(26) | BIT(27), NEWER},                         /* IFMA, PF, ER */
    {7, 0, ECX, BIT(1) | BIT(6) | BIT(12) | BIT(14), NEWER},                 /* VBMI, VBMI2, BITALG, VPOPCNTDQ */
    {7, 0, ECX, BIT(8), NEWER},                                              /* GFNI */
    {7, 0, EDX, BIT(2) | BIT(3) | BIT(8) | BIT(23), NEWER},                  /* 4VNNIW, 4FMAPS, VP2INTERSECT, FP16 */
    {7, 0, EDX, BIT(22) | BIT(24) | BIT(25), NEWER},                         /* AMX */
    {7, 1, EAX, ~0u, NEWER},                                                 /* AVX-VNNI, BF16 and later ones */
    {7, 1, EDX, ~0u, NEWER},                                                 /* AVX-VNNI-INT8, AVX10 and later ones */
    {0x80000001, 0, ECX, BIT(11) | BIT(16), NEWER},                          /* XOP, FMA4 */
};

static enum level level;
static bool is_masking;
/* What the program believes that SIGSEGV does. */
static struct sigaction programs_action;
/* Tells convfuzz that the program did ask. */
static char unshared_mark, *mark = &unshared_mark;

int __sigaction(int, const struct sigaction *, struct sigaction *);

static long allow_cpuid(bool is_allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, (long)is_allowed); }

/* The compiler's runtime asks as it loads, even in a shell, so that says nothing of the program. */
static int is_in_runtime(struct dl_phdr_info *file, size_t size, void *code) {
  (void)size;
  if (!strstr(file->dlpi_name, "/libgcc_s.so")) return false;
  for (const ElfW(Phdr) *part = file->dlpi_phdr; part < file->dlpi_phdr + file->dlpi_phnum; part++)
    if (part->p_type == PT_LOAD && (size_t)code - (file->dlpi_addr + part->p_vaddr) < part->p_memsz) return true;
  return false;
}

static void answer(greg_t *registers) {
  unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], values[4];
  int earlier_error = errno;
  allow_cpuid(true);
  __cpuid_count(leaf, subleaf, values[EAX], values[EBX], values[ECX], values[EDX]);
  allow_cpuid(false);
  errno = earlier_error;
  for (const struct features *row = table; row < table + COUNT(table); row++)
    if (row->level > level && row->leaf == leaf && (leaf != 7 || row->subleaf == subleaf))
      values[row->place] &= ~row->bits;
  registers[REG_RAX] = values[EAX];
  registers[REG_RBX] = values[EBX];
  registers[REG_RCX] = values[ECX];
  registers[REG_RDX] = values[EDX];
  if (!*mark && !dl_iterate_phdr(is_in_runtime, (void *)registers[REG_RIP])) *mark = 1;
}

static void on_fault(int number, siginfo_t *details, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  const unsigned char *code = (const unsigned char *)registers[REG_RIP];
  if (details->si_code == SI_KERNEL && code[0] == 0x0f && code[1] == 0xa2) {
    answer(registers);
    registers[REG_RIP] += 2;
  } else if (programs_action.sa_handler == SIG_DFL || programs_action.sa_handler == SIG_IGN ||
             programs_action.sa_flags & SA_RESETHAND) {
    /* The fault comes again, and meets that action with the stack as it was. */
    __sigaction(number, &programs_action, NULL);
    if (details->si_code <= 0) raise(number);
  } else {
    programs_action.sa_sigaction(number, details, context);
  }
}

/* The program may neither replace that handler nor block it. */
int sigaction(int number, const struct sigaction *action, struct sigaction *earlier) {
  if (number != SIGSEGV || !is_masking) return __sigaction(number, action, earlier);
  struct sigaction replaced = programs_action;
  if (action) programs_action = *action;
  if (earlier) *earlier = replaced;
  return 0;
}

sighandler_t signal(int number, sighandler_t handler) {
  struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART}, earlier;
  return sigaction(number, &action, &earlier) ? SIG_ERR : earlier.sa_handler;
}

int sigprocmask(int how, const sigset_t *given, sigset_t *earlier) {
  sigset_t set;
  if (given) set = *given;
  if (given && how != SIG_UNBLOCK) sigdelset(&set, SIGSEGV);
  return syscall(SYS_rt_sigprocmask, how, given ? &set : NULL, earlier, _NSIG / 8);
}

int pthread_sigmask(int how, const sigset_t *given, sigset_t *earlier) {
  return sigprocmask(how, given, earlier) ? errno : 0;
}

/* This library starts before the C library has its environment. */
static const char *variable(char **environment, const char *prefix) {
  for (; *environment; environment++)
    if (!strncmp(*environment, prefix, strlen(prefix))) return *environment + strlen(prefix);
  return NULL;
}

static void refuse(const char *name, const char *cause) {
  dprintf(STDERR_FILENO, "cannot run as the CPU %s: %s\n", name, cause);
  _exit(CANNOT_TELL);
}

__attribute__((constructor)) static void start(int count, char **arguments, char **environment) {
  (void)count, (void)arguments;
  const char *name = variable(environment, "CONVFUZZ_CPU=");
  if (!name) return;
  while (level < NEWER && strcmp(name, names[level])) level++;
  if (level == NEWER) refuse(name, "the names are sse4, avx2, avx512, avx512-vnni and native");

  const char *path = variable(environment, "CONVFUZZ_CPU_MARK=");
  int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
  if (file >= 0) {
    char *shared = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared != MAP_FAILED) mark = shared;
    close(file);
  }

  for (const struct features *row = table; row < table + COUNT(table); row++) {
    unsigned values[4] = {0};
    __get_cpuid_count(row->leaf, row->subleaf, &values[EAX], &values[EBX], &values[ECX], &values[EDX]);
    unsigned present = values[row->place] & row->bits;
    if (row->level <= level && present != row->bits) refuse(name, "this machine's is older");
    is_masking |= row->level > level && present;
  }
  if (!is_masking) {
    *mark = 1;
    return;
  }
  struct sigaction ours = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
  __sigaction(SIGSEGV, &ours, &programs_action);
  if (allow_cpuid(false))
    refuse(name, "this machine cannot intercept CPUID (/proc/cpuinfo lacks cpuid_fault). Give the library's own "
                 "switch with --env, if it has one, or run convfuzz under an emulator");
}
