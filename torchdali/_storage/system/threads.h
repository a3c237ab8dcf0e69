// Threads, locks and clocks, for POSIX systems and for Windows.
#pragma once
#include <stdbool.h>
#include <stdint.h>

#ifndef _WIN32
#include <pthread.h>
#include <time.h>

typedef pthread_t Thread;
typedef pthread_mutex_t Lock;
typedef void* ThreadResult;

static inline bool start_thread(Thread* thread, ThreadResult (*task)(void*), void* argument) {
  return pthread_create(thread, NULL, task, argument) == 0;
}

static inline void join_thread(Thread thread) { pthread_join(thread, NULL); }
static inline void prepare_lock(Lock* lock) { pthread_mutex_init(lock, NULL); }
static inline void acquire(Lock* lock) { pthread_mutex_lock(lock); }
static inline void release(Lock* lock) { pthread_mutex_unlock(lock); }

static inline double seconds_of(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec + 1e-9 * now.tv_nsec;
}

static inline double wall_seconds(void) { return seconds_of(CLOCK_MONOTONIC); }
static inline double thread_seconds(void) { return seconds_of(CLOCK_THREAD_CPUTIME_ID); }

#else
#include <process.h>
#include <windows.h>

typedef HANDLE Thread;
typedef SRWLOCK Lock;
typedef unsigned ThreadResult;

static inline bool start_thread(Thread* thread, ThreadResult (*task)(void*), void* argument) {
  *thread = (HANDLE)_beginthreadex(NULL, 0, task, argument, 0, NULL);
  return *thread != NULL;
}

static inline void join_thread(Thread thread) {
  WaitForSingleObject(thread, INFINITE);
  CloseHandle(thread);
}

static inline void prepare_lock(Lock* lock) { InitializeSRWLock(lock); }
static inline void acquire(Lock* lock) { AcquireSRWLockExclusive(lock); }
static inline void release(Lock* lock) { ReleaseSRWLockExclusive(lock); }

static inline double wall_seconds(void) {
  LARGE_INTEGER ticks, frequency;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&frequency);
  return (double)ticks.QuadPart / frequency.QuadPart;
}

// It advances only about every 16 ms, so a busy thread may seem to wait.
static inline double thread_seconds(void) {
  union { FILETIME time; uint64_t ticks; } created, ended, kernel, user;
  GetThreadTimes(GetCurrentThread(), &created.time, &ended.time, &kernel.time, &user.time);
  return 1e-7 * (kernel.ticks + user.ticks);
}
#endif
