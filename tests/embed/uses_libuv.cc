#include <uv.h>

int main() {
  return uv_run(uv_default_loop(), UV_RUN_NOWAIT);
}
