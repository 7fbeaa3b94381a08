// `hello` waits for a message and prints the URL to dial. `hello URL` sends it one.
#include <iostream>

#include <tensorpipe/tensorpipe.h>

int main(int argc, char** argv) {
  auto context = tensorpipe::makeContext();
  if (argc > 1) {
    std::vector<float> values(1'000'000, 0.5F);
    tensorpipe::Message message{"weights"};
    message.tensors.push_back(
        {tensorpipe::CpuBuffer{values.data()}, values.size() * sizeof(float)});
    context->connect(argv[1])->send(message).check();
    return 0;
  }
  auto listener = context->listen({"uv://127.0.0.1"});
  std::cout << listener->url() << std::endl;
  std::shared_ptr<tensorpipe::Pipe> pipe;
  listener->accept(pipe).check();
  tensorpipe::OwnedMessage message;
  pipe->recv(message, std::chrono::seconds(10)).check();
  std::cout << message.metadata << ": " << message.tensors.at(0).length << " bytes\n";
}
