/* Preloaded into a target. It puts each heap block against an unmapped page, so that a stray access
 * faults at the instruction that makes it, and it prints the native stack of any crash.
 *
 * A slot is some pages between two guard pages. Freed slots are kept, so reuse costs no system call.
 * Whatever it does not guard goes to the C library. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

/* The bits of `mode`, as in mod.rs. */
enum { AFTER = 1, BEFORE = 2, SMALL_BLOCKS = 4, READABLE = 8 };

/* Shared with the harness, which sets the first and reads the others. */
struct control {
  volatile uint8_t mode, has_guarded, is_full;
};

/* Each slot takes two of the 65,530 mappings that Linux allows by default, and JIT compilers need many. */
#define MAX_GUARDED 16384
#define ARENA_BYTES ((size_t)64 << 30)
#define MAX_BLOCK_BYTES ((size_t)1 << 30)
/* A larger slot gives its memory back when it is freed. */
#define MAX_KEPT_BYTES ((size_t)4 << 20)
/* Below this, a block with no alignment of its own is seldom a tensor. */
#define SMALL_BYTES 1024
#define MALLOC_ALIGNMENT 16
/* Alignment leaves a gap before the guard page. This much of each side is checked at `free`. */
#define MARGIN_BYTES 64
/* What glibc fills new blocks with under MALLOC_PERTURB_=128. */
#define FILLER 0x7f

struct slot {
  char *start, *block;
  size_t capacity, size;
  bool is_live, is_small;
  struct slot *next_free;
};

static struct control own_control, *control = &own_control;
static bool is_usable, poisons, has_deep_binding;
static size_t page;
static char *arena;
static size_t arena_used;
/* In the order of their addresses. */
static struct slot *slots;
/* The first `retired_count` have lost their guard pages. */
static size_t slot_count, retired_count, small_count;
/* By the logarithm of the capacity. */
static struct slot *free_slots[64];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static struct {
  void *(*malloc)(size_t);
  void *(*calloc)(size_t, size_t);
  void *(*realloc)(void *, size_t);
  void (*free)(void *);
  void *(*memalign)(size_t, size_t);
  void *(*aligned_alloc)(size_t, size_t);
  int (*posix_memalign)(void **, size_t, size_t);
  size_t (*malloc_usable_size)(void *);
  void *(*dlopen)(const char *, int);
} next;

/* False while `dlsym` itself allocates, which it can do without. */
static bool find_next(void) {
  static volatile bool is_finding;
  if (next.dlopen) return true;
  if (is_finding) return false;
  is_finding = true;
#define FIND(name) *(void **)&next.name = dlsym(RTLD_NEXT, #name)
  FIND(malloc), FIND(calloc), FIND(realloc), FIND(free), FIND(memalign), FIND(aligned_alloc);
  FIND(posix_memalign), FIND(malloc_usable_size), FIND(dlopen);
  return true;
}

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }
static size_t least(size_t one, size_t other) { return one < other ? one : other; }

static bool is_in_arena(const void *address) {
  return arena && (size_t)((const char *)address - arena) < ARENA_BYTES;
}

/* The last slot that starts at or before the address, else the first. */
static struct slot *slot_at(const char *address) {
  size_t low = 0, high = __atomic_load_n(&slot_count, __ATOMIC_ACQUIRE);
  while (high - low > 1) {
    size_t middle = (low + high) / 2;
    if (slots[middle].start <= address) low = middle;
    else high = middle;
  }
  return &slots[low];
}

static void say(const char *text) {
  if (write(STDERR_FILENO, text, strlen(text)) < 0) return;
}

/* The oracle reads this line. */
static void report_access(const char *access, const struct slot *slot, const char *address) {
  char line[160];
  if (address < slot->block)
    snprintf(line, sizeof line, "\nconvfuzz guard: a %s at offset -%zu, before a block of %zu bytes\n", access,
             (size_t)(slot->block - address), slot->size);
  else
    snprintf(line, sizeof line, "\nconvfuzz guard: a %s at offset %zu, %s block of %zu bytes\n", access,
             (size_t)(address - slot->block), slot->is_live ? "past a" : "of a freed", slot->size);
  say(line);
}

static bool reserve(void) {
  /* A library that may read past the end gets guard pages that stop only writes. */
  int protection = control->mode & READABLE ? PROT_READ : PROT_NONE;
  size_t table_bytes = (ARENA_BYTES / (3 * page) + MAX_GUARDED) * sizeof *slots;
  char *reserved = mmap(NULL, ARENA_BYTES + table_bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (reserved == MAP_FAILED || mprotect(reserved, page, PROT_READ | PROT_WRITE)) return false;
  /* Linux joins the parts of a mapping again only if it was written to before it was split. */
  *(volatile char *)reserved = 0;
  mprotect(reserved, page, protection);
  slots = (struct slot *)(reserved + ARENA_BYTES);
  arena = reserved;
  return true;
}

/* Makes room for another MAX_GUARDED slots. Those so far are mostly blocks that the library keeps for good,
 * and without their guard pages they are one mapping. */
static bool retire_slots(void) {
  if (mprotect(slots, (slot_count + MAX_GUARDED) * sizeof *slots, PROT_READ | PROT_WRITE)) return false;
  if (mprotect(arena, arena_used, PROT_READ | PROT_WRITE)) return false;
  for (size_t order = 0; order < 64; order++)
    for (; free_slots[order]; free_slots[order] = free_slots[order]->next_free)
      madvise(free_slots[order]->start, free_slots[order]->capacity, MADV_DONTNEED);
  retired_count = slot_count;
  return true;
}

static struct slot *new_slot(size_t capacity) {
  if (!arena && !(is_usable = reserve())) return NULL;
  if (arena_used + capacity + 2 * page > ARENA_BYTES || (slot_count % MAX_GUARDED == 0 && !retire_slots())) {
    control->is_full = 1;
    return NULL;
  }
  struct slot *slot = &slots[slot_count];
  *slot = (struct slot){.start = arena + arena_used + page, .capacity = capacity};
  if (mprotect(slot->start, capacity, PROT_READ | PROT_WRITE)) return NULL;
  arena_used += capacity + 2 * page;
  __atomic_store_n(&slot_count, slot_count + 1, __ATOMIC_RELEASE);
  return slot;
}

static struct slot *take_slot(size_t bytes, bool is_small) {
  int order = __builtin_ctzl(page);
  while ((size_t)1 << order < bytes) order++;
  lock();
  struct slot *slot = free_slots[order];
  /* Small blocks must leave room for the tensors. */
  if (is_small && small_count >= MAX_GUARDED / 2) slot = NULL;
  else if (!slot) slot = new_slot((size_t)1 << order);
  else if (slot->capacity > MAX_KEPT_BYTES && mprotect(slot->start, slot->capacity, PROT_READ | PROT_WRITE)) slot = NULL;
  else free_slots[order] = slot->next_free;
  if (slot) {
    slot->is_live = true;
    slot->is_small = is_small;
    small_count += is_small;
  }
  unlock();
  return slot;
}

static size_t margin_before(const struct slot *slot) { return least(slot->block - slot->start, MARGIN_BYTES); }

static size_t margin_after(const struct slot *slot) {
  return least(slot->start + slot->capacity - slot->block - slot->size, MARGIN_BYTES);
}

/* NULL leaves the block to the C library. */
static void *guarded(size_t size, size_t alignment) {
  uint8_t mode = control->mode;
  if (!mode || !is_usable || !size || size > MAX_BLOCK_BYTES) return NULL;
  if (!alignment || alignment & (alignment - 1) || alignment > page) return NULL;
  bool is_plain = alignment <= MALLOC_ALIGNMENT, is_small = is_plain && size < SMALL_BYTES;
  if (is_plain && has_deep_binding) return NULL;
  if (is_small && !(mode & SMALL_BLOCKS)) return NULL;
  if (alignment < MALLOC_ALIGNMENT) alignment = MALLOC_ALIGNMENT;

  size_t rounded = (size + alignment - 1) & ~(alignment - 1);
  struct slot *slot = take_slot(rounded + MARGIN_BYTES, is_small);
  if (!slot) return NULL;
  slot->block = mode & BEFORE ? slot->start : slot->start + slot->capacity - rounded;
  slot->size = size;
  memset(slot->block - margin_before(slot), FILLER, margin_before(slot));
  memset(slot->block + size, FILLER, margin_after(slot));
  if (poisons) memset(slot->block, FILLER, size);
  if (!control->has_guarded) control->has_guarded = 1;
  return slot->block;
}

static void check_margin(const struct slot *slot, const char *margin, size_t bytes) {
  for (const char *byte = margin; byte < margin + bytes; byte++) {
    if (*byte == FILLER) continue;
    report_access("write", slot, byte);
    abort();
  }
}

static void release(char *block) {
  struct slot *slot = slot_at(block);
  if (!slot->is_live || slot->block != block) {
    say("\nconvfuzz guard: a free of something that is no live block\n");
    abort();
  }
  check_margin(slot, block - margin_before(slot), margin_before(slot));
  check_margin(slot, block + slot->size, margin_after(slot));
  int order = __builtin_ctzl(slot->capacity);
  lock();
  bool is_retired = slot < slots + retired_count, is_large = slot->capacity > MAX_KEPT_BYTES;
  if (is_retired || is_large) madvise(slot->start, slot->capacity, MADV_DONTNEED);
  slot->is_live = false;
  small_count -= slot->is_small;
  if (!is_retired) {
    if (is_large) mprotect(slot->start, slot->capacity, PROT_NONE);
    slot->next_free = free_slots[order];
    free_slots[order] = slot;
  }
  unlock();
}

void *malloc(size_t size) {
  void *block = guarded(size, MALLOC_ALIGNMENT);
  return block || !find_next() ? block : next.malloc(size);
}

void *calloc(size_t count, size_t size) {
  size_t bytes;
  void *block = __builtin_mul_overflow(count, size, &bytes) ? NULL : guarded(bytes, MALLOC_ALIGNMENT);
  if (block) return memset(block, 0, bytes);
  return find_next() ? next.calloc(count, size) : NULL;
}

void free(void *block) {
  if (is_in_arena(block)) release(block);
  else if (block && find_next()) next.free(block);
}

void *realloc(void *block, size_t size) {
  if (!block) return malloc(size);
  if (!is_in_arena(block)) return find_next() ? next.realloc(block, size) : NULL;
  void *moved = size ? malloc(size) : NULL;
  if (size && !moved) return NULL;
  if (moved) memcpy(moved, block, least(size, slot_at(block)->size));
  release(block);
  return moved;
}

void *memalign(size_t alignment, size_t size) {
  void *block = guarded(size, alignment);
  return block || !find_next() ? block : next.memalign(alignment, size);
}

void *aligned_alloc(size_t alignment, size_t size) {
  void *block = guarded(size, alignment);
  return block || !find_next() ? block : next.aligned_alloc(alignment, size);
}

int posix_memalign(void **result, size_t alignment, size_t size) {
  void *block = alignment < sizeof(void *) ? NULL : guarded(size, alignment);
  if (!block) return find_next(), next.posix_memalign(result, alignment, size);
  *result = block;
  return 0;
}

size_t malloc_usable_size(void *block) {
  if (is_in_arena(block)) return slot_at(block)->size;
  return find_next() ? next.malloc_usable_size(block) : 0;
}

/* A library loaded with RTLD_DEEPBIND would hand what `strdup` gives it to the C library's own `free`.
 * So from then on only aligned blocks are guarded, which libraries free themselves.
 * The call must stay a tail call, since `dlopen` searches its caller's RUNPATH. */
void *dlopen(const char *name, int flags) {
  if (flags & RTLD_DEEPBIND) has_deep_binding = true;
  find_next();
  return next.dlopen(name, flags);
}

/* For repro.py, which has no harness. */
void convfuzz_guard(int mode) { control->mode = mode; }

/* A fork that serves another variant gets a switch of its own. */
void convfuzz_watch(const char *path) {
  int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
  if (file < 0) return;
  void *shared = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (shared != MAP_FAILED) control = shared;
  close(file);
}

static const char *kind_of_access(const ucontext_t *context) {
#ifdef __x86_64__
  return context->uc_mcontext.gregs[REG_ERR] & 2 ? "write" : "read";
#else
  (void)context;
  return "read or write";
#endif
}

static void report_crash(int number, siginfo_t *details, void *context) {
  const char *address = details->si_addr;
  if (number == SIGSEGV && details->si_code > 0 && is_in_arena(address))
    report_access(kind_of_access(context), slot_at(address + page), address);
  void *frames[32];
  int count = backtrace(frames, 32);
  say("\nconvfuzz stack:\n");
  /* The first two are this function and the kernel's way back. */
  if (count > 2) backtrace_symbols_fd(frames + 2, count - 2, STDERR_FILENO);
  raise(number);
}

static void catch_crashes(void) {
  /* The first trace loads the unwinder, which a damaged heap might not allow. */
  void *frame;
  backtrace(&frame, 1);
  static char spare_stack[64 << 10];
  sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
  const int numbers[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
  struct sigaction ours = {.sa_sigaction = report_crash, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESETHAND};
  for (size_t index = 0; index < sizeof numbers / sizeof *numbers; index++) {
    struct sigaction present;
    if (!sigaction(numbers[index], NULL, &present) && present.sa_handler == SIG_DFL)
      sigaction(numbers[index], &ours, NULL);
  }
}

/* A sanitizer or another allocator must see every block itself. */
static bool stands_before_c_library(void) {
  Dl_info first, second, ours;
  return dladdr(dlsym(RTLD_DEFAULT, "calloc"), &first) && dladdr(*(void **)&next.calloc, &second) &&
         dladdr(&own_control, &ours) && first.dli_fbase == ours.dli_fbase && strstr(second.dli_fname, "/libc.so");
}

__attribute__((constructor)) static void start(void) {
  if (!find_next() || !stands_before_c_library()) return;
  page = sysconf(_SC_PAGESIZE);
  poisons = getenv("MALLOC_PERTURB_");
  convfuzz_watch(getenv("CONVFUZZ_GUARD"));
  pthread_atfork(lock, unlock, unlock);
  catch_crashes();
  is_usable = true;
}
