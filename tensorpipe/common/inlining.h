// A small message spends more on calls than on work, so its path is compiled as a few large
// functions.
#pragma once

// Everything that it calls is inlined into it, up to the next marked function.
#define TP_HOT [[gnu::flatten, gnu::noinline]]
// Off the path of a small message.
#define TP_OUT_OF_LINE [[gnu::noinline]]
