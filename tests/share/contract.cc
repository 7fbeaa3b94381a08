// Plain sends from shareable memory keep the whole contract.
#include <tests/contract/contract.h>
#include <tests/share/support.h>

namespace tensorpipe::test {
namespace {

Path sharedPath() {
  Path path = cpuPath("shm_basic");
  path.name = "shm_shared";
  path.route = "shared";
  path.source = &shareableMemory();
  return path;
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(Share, Contract, testing::Values(sharedPath()), pathName);

}  // namespace tensorpipe::test
