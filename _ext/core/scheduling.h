/* The ways to wait for another thread or process, from the shortest to the longest. */
#ifndef PROBDS_SCHEDULING_H
#define PROBDS_SCHEDULING_H

#include "atomics.h"

#if defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#define spin_pause() YieldProcessor()
#define yield_processor() SwitchToThread()

#ifndef CREATE_WAITABLE_TIMER_HIGH_RESOLUTION /* from Windows 10, version 1803 */
#define CREATE_WAITABLE_TIMER_HIGH_RESOLUTION 2
#endif
#define TIMER_TICK 0.016

/* Returns about how long it slept, less any time for which the process was stopped. */
static inline double sleep_for(double seconds) {
    LARGE_INTEGER due, start, end, frequency;
    HANDLE timer = CreateWaitableTimerExW(NULL, NULL, CREATE_WAITABLE_TIMER_HIGH_RESOLUTION,
                                          TIMER_MODIFY_STATE | SYNCHRONIZE);
    due.QuadPart = -(LONGLONG)(seconds * 1e7);
    QueryPerformanceCounter(&start);
    if (timer && SetWaitableTimer(timer, &due, 0, NULL, NULL, FALSE))
        WaitForSingleObject(timer, INFINITE);
    else
        Sleep((DWORD)(seconds * 1e3) + 1); /* which lasts until the next tick */
    if (timer) CloseHandle(timer);
    QueryPerformanceCounter(&end);
    QueryPerformanceFrequency(&frequency);
    double slept = (double)(end.QuadPart - start.QuadPart) / (double)frequency.QuadPart;
    return slept < seconds + TIMER_TICK ? slept : seconds + TIMER_TICK;
}
#else
#include <sched.h>
#include <unistd.h>

#if defined(__x86_64__)
#define spin_pause() _mm_pause()
#elif defined(__aarch64__)
#define spin_pause() __asm__ volatile("isb")
#else
#define spin_pause() compiler_fence()
#endif
#define yield_processor() sched_yield()

static inline double sleep_for(double seconds) {
    usleep((unsigned)(seconds * 1e6));
    return seconds;
}
#endif

#endif
