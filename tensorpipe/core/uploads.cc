#include <tensorpipe/core/uploads.h>

namespace tensorpipe::core {

TP_OUT_OF_LINE char* Uploads::stage(Op& op, const Item& target, size_t length, size_t inlineBytes) {
  auto upload = std::ranges::find(staged_, target.place,
                                  [](const Upload& each) { return each.target.place; });
  if (upload == staged_.end()) {
    upload = staged_.insert(
        upload, {op, op.chunkIn(target.place), std::unique_ptr<char[]>(new char[inlineBytes])});
  }
  upload->target.pieces.push_back({target.data, length});
  return &upload->bytes[std::exchange(upload->target.length, upload->target.length + length)];
}

TP_OUT_OF_LINE void Uploads::startStaged() {
  while (!staged_.empty()) {
    running_.splice(running_.end(), staged_, staged_.begin());
    Upload& upload = running_.back();
    upload.op.jobs++;
    const auto onDone = [this, &upload](const Error& error) {
      if (!upload.op.error) upload.op.error = error;
      upload.op.jobs--;
      upload.done = true;
      link_.surroundings.requestFlush();
    };
    upload.target.place.accelerator->upload(link_.surroundings.engine(), upload.bytes.get(),
                                            upload.target, onDone);
  }
}

void Uploads::abandonAll() {
  for (Upload& upload : running_) upload.target.abandoned = true;
}

}  // namespace tensorpipe::core
