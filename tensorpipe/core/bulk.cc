#include <tensorpipe/core/bulk.h>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/common/tuning.h>

namespace tensorpipe::core {

void Bulk::send(const Chunk& chunk) {
  unfed_.emplace(chunk.id, Outgoing{Cursor(chunk.pieces), chunk.length});
}

void Bulk::stopSending(const Chunk& chunk) {
  auto entry = fed_.extract(chunk.id);
  if (!entry) entry = unfed_.extract(chunk.id);
  // A frame that has been queued must be written whole.
  if (entry && entry.mapped().end > writer_.written()) writer_.copyBorrowed();
}

TP_OUT_OF_LINE void Bulk::feedFirst() {
  auto& [id, chunk] = *unfed_.begin();
  const size_t length = std::min(chunk.left, tuning::kDataFrameBytes);
  writer_.stagger(length);
  writer_.add(wire::Data{id}, length);
  chunk.left -= chunk.cursor.walk(length, [&](char* data, size_t size) {
    writer_.borrow({data, size});
  });
  chunk.end = writer_.queued();
  if (chunk.left == 0) fed_.insert(unfed_.extract(unfed_.begin()));
}

void Bulk::expect(const Chunk& chunk, Done done) {
  incoming_.emplace(chunk.id,
                    Incoming{Cursor(chunk.pieces), chunk.length, chunk.length, std::move(done)});
  expectedBytes_ += chunk.length;
}

void Bulk::stopExpecting(const Chunk& chunk) {
  const auto entry = incoming_.find(chunk.id);
  if (entry == incoming_.end()) return;
  if (entry == arriving_) arriving_ = incoming_.end();
  expectedBytes_ -= chunk.length;
  incoming_.erase(entry);
}

Error Bulk::onFrame(const wire::Data& data, size_t bodyLength) {
  arriving_ = incoming_.find(data.chunk);
  if (arriving_ == incoming_.end() || bodyLength <= arriving_->second.left) return {};
  return describe<ProtocolError>("the peer sent more bytes than a buffer holds");
}

TP_OUT_OF_LINE size_t Bulk::readBody(wire::FrameReader& reader, size_t most) {
  if (arriving_ == incoming_.end()) return reader.skipBody(most);
  Incoming& chunk = arriving_->second;
  const size_t count =
      reader.readBody(chunk.cursor, most, expectedBytes_ >= tuning::kStreamingBytes);
  chunk.left -= count;
  if (chunk.left == 0) {
    expectedBytes_ -= chunk.length;
    incoming_.extract(std::exchange(arriving_, incoming_.end())).mapped().done({});
  }
  return count;
}

}  // namespace tensorpipe::core
