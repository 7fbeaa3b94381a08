#include <tests/contract/contract.h>

namespace tensorpipe::test {

INSTANTIATE_TEST_SUITE_P(Cpu, Contract, testing::ValuesIn(cpuPaths()), pathName);

}  // namespace tensorpipe::test
