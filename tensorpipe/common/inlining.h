// A small message spends more on calls than on work, so its path is compiled as a few large
// functions. The hints along it lay it out as one straight run, which saves a fifth of its time.
#pragma once

// Everything that it calls is inlined into it, up to the next marked function.
#define TP_HOT [[gnu::flatten, gnu::noinline]]
// Off the path of a small message.
#define TP_OUT_OF_LINE [[gnu::noinline]]
// Off every message's path. It is compiled for size, and branches that lead to it are moved away.
#define TP_RARE [[gnu::noinline, gnu::cold]]

#define TP_LIKELY(condition) __builtin_expect(static_cast<bool>(condition), true)
#define TP_UNLIKELY(condition) __builtin_expect(static_cast<bool>(condition), false)
