#include "comm/exchange.h"

#include "comm/roster.h"
#include "comm/wait.h"

namespace brazen::comm {

Exchange::Exchange(Roster& roster, Transport& transport)
    : rank(roster.rank()),
      size(roster.size()),
      roster_(roster),
      transport_(transport),
      peers_(size) {}

void Exchange::begin(const Call& call) {
  call_ = call;
  for (const Transfer& transfer : transfers_) peers_[transfer.peer] = {};
  transfers_.clear();
}

Exchange::Ticket Exchange::send(int peer, const Byte* data, size_t bytes) {
  if (!std::exchange(peers_[peer].greeted, true)) {
    transport_.send(peer, &call_, sizeof call_, &add(peer)->pending);
  }
  if (bytes == 0) return nullptr;
  Transfer* transfer = add(peer);
  transport_.send(peer, data, bytes, &transfer->pending);
  return transfer;
}

Exchange::Ticket Exchange::recv(int peer, Byte* data, size_t bytes) {
  if (!std::exchange(peers_[peer].heard, true)) {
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
  std::erase_if(unchecked_, [&](Ticket arrival) {
    if (arrival->pending > 0) return false;
    const Call& signature = peers_[arrival->peer].signature;
    if (signature == call_.counterpart(rank)) return true;
    disagree(roster_.job_rank(rank), call_, roster_.job_rank(arrival->peer), signature);
  });
}

bool Exchange::progress() {
  try {
    const bool moved = transport_.progress();
    check_signatures();
    return moved;
  } catch (const BrokenLink& link) {
    check_signatures();  // A message of the wrong size can be what broke it.
    roster_.blame(link.peer);
  }
}

void Exchange::wait(Ticket ticket) {
  // Even a finished wait makes progress, to start the transfers that were posted since the last.
  progress();
  if (!ticket) return;
  for (Stall stall; ticket->pending > 0;) {
    if (!stall.should_sleep(progress()) || ticket->pending == 0) continue;
    poll_interrupts();
    roster_.check(stall.seconds(), ticket->peer, transport_.trouble(ticket->peer));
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
