// Stock libtorch exports upstream's symbols under the same names. The tag keeps ours apart.
#pragma once

// On public functions, and on public classes that programs do not forward-declare.
#define TP_API __attribute__((visibility("default"), abi_tag("tp1")))

// On classes that programs forward-declare. These cannot carry a tag, so their members do.
#define TP_VISIBLE __attribute__((visibility("default")))
