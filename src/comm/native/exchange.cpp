#include "comm/native/exchange.h"

#include "comm/control/membership.h"
#include "comm/wait.h"

namespace brazen::comm {

Exchange::Exchange(Membership& membership, Transport& transport)
    : rank(membership.rank()),
      size(membership.size()),
      membership_(membership),
      transport_(transport),
      peers_(size) {}

void Exchange::begin(const Call& call) {
  call_ = call;
  for (const Transfer& transfer : transfers_) peers_[transfer.peer] = {};
  transfers_.clear();
}

Exchange::Request Exchange::send(int peer, const Byte* data, size_t bytes) {
  if (!std::exchange(peers_[peer].signature_sent, true)) {
    transport_.send(peer, &call_, sizeof call_, &add(peer)->pending);
  }
  if (bytes == 0) return nullptr;
  Transfer* transfer = add(peer);
  transport_.send(peer, data, bytes, &transfer->pending);
  return transfer;
}

Exchange::Request Exchange::recv(int peer, Byte* data, size_t bytes) {
  if (!std::exchange(peers_[peer].signature_requested, true)) {
    Transfer* signature = add(peer);
    unchecked_.push_back(signature);
    transport_.recv(peer, &peers_[peer].signature, sizeof(Call), &signature->pending);
  }
  if (bytes == 0) return nullptr;
  Transfer* transfer = add(peer);
  transport_.recv(peer, data, bytes, &transfer->pending);
  return transfer;
}

void Exchange::check_signatures() {
  std::erase_if(unchecked_, [&](Request arrival) {
    if (arrival->pending > 0) return false;
    const Call& signature = peers_[arrival->peer].signature;
    if (signature == call_.counterpart(rank)) return true;
    disagree(membership_.job_rank(rank), call_, membership_.job_rank(arrival->peer), signature);
  });
}

bool Exchange::progress() {
  try {
    const bool moved = transport_.progress();
    check_signatures();
    return moved;
  } catch (const BrokenLink& link) {
    check_signatures();  // A message of the wrong size can be what broke it.
    membership_.report_broken_link(link.peer);
  }
}

void Exchange::wait(Request request) {
  // Even a finished wait makes progress, to start the transfers that were posted since the last.
  progress();
  if (!request) return;
  for (StallTimer stall; request->pending > 0;) {
    if (!stall.should_sleep(progress()) || request->pending == 0) continue;
    poll_interrupts();
    membership_.check(stall.seconds(), request->peer, transport_.diagnosis(request->peer));
    transport_.sleep();
  }
}

void Exchange::wait_for_all() {
  for (const Transfer& transfer : transfers_) {
    if (transfer.pending > 0) wait(&transfer);
  }
  if (!unchecked_.empty()) check_signatures();
}

Byte* Exchange::scratch(size_t bytes) {
  if (scratch_.size() < bytes) scratch_.resize(bytes);
  return scratch_.data();
}

}  // namespace brazen::comm
