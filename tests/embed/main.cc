// Each runs a whole job, and aborts if anything is amiss.
extern "C" void runJob();
extern "C" void runStockJob();

int main() {
  runJob();
#ifdef WITH_STOCK_JOB
  runStockJob();
  runJob();
#endif
}
