/* One bucket of a cuckoo filter: 16 slots of `width` bits, a multiple of four from 12 to 128.
 *
 * Bytes  Plane p is 16 bytes: byte p of every slot, so one comparison tests the whole bucket. A
 *        last plane of four bits is 8 bytes, with slots 0 to 7 in the low halves. A free slot is 0.
 * Slot   Byte 0 is the tag, which is never 0. The bytes come from the digest's `b` and then `a`,
 *        lowest first, so a wider fingerprint extends a narrower one. In a filter that ages, the
 *        last plane's three lowest bits are instead the stamp: the slot's generation, modulo 8.
 *
 * `vectors` is a constant wherever it is passed, and both of its values give the same bytes.
 */
#ifndef PROBDS_PLANES_H
#define PROBDS_PLANES_H

#include "hashes.h"

enum { SLOTS = 16, STAMPS = 8, STAMP_MASK = STAMPS - 1 };

#define EACH_BYTE 0x0101010101010101ULL

typedef unsigned SlotSet; /* bit i stands for slot i */

INLINE unsigned last_plane(unsigned width) { return (width - 1) / 8; }

INLINE uint8_t tag_of(Digest digest) { return (uint8_t)digest.b ? (uint8_t)digest.b : 1; }

INLINE uint8_t digest_byte(Digest digest, unsigned plane) {
    return (uint8_t)((plane < 8 ? digest.b : digest.a) >> 8 * (plane & 7));
}

INLINE SlotSet zero_bytes(uint64_t word) {
    uint64_t tops = ~(((word & 0x7f * EACH_BYTE) + 0x7f * EACH_BYTE) | word) & 0x80 * EACH_BYTE;
    return (SlotSet)((tops >> 7) * 0x0102040810204080ULL >> 56);
}

/* The slots of a plane that agree with `value` in the bits of `mask`. */
INLINE SlotSet slots_with(int vectors, const uint8_t *plane, int is_half, uint8_t value,
                          uint8_t mask) {
#ifdef HAVE_X86_VECTORS
    if (vectors) {
        __m128i bytes = is_half ? _mm_loadl_epi64((const __m128i *)plane)
                                : _mm_loadu_si128((const __m128i *)plane);
        if (is_half) bytes = _mm_unpacklo_epi64(bytes, _mm_srli_epi64(bytes, 4));
        bytes = _mm_and_si128(bytes, _mm_set1_epi8((char)mask));
        return _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8((char)(value & mask))));
    }
#endif
    (void)vectors;
    uint64_t low = load64(plane), high = is_half ? low >> 4 : load64(plane + 8);
    uint64_t values = value * EACH_BYTE, masks = mask * EACH_BYTE;
    return zero_bytes((low ^ values) & masks) | zero_bytes((high ^ values) & masks) << 8;
}

INLINE SlotSet free_slots(int vectors, const uint8_t *bucket) {
    return slots_with(vectors, bucket, 0, 0, 0xff);
}

INLINE SlotSet matching_slots(int vectors, const uint8_t *bucket, unsigned width, int ages,
                              Digest digest) {
    unsigned last = last_plane(width);
    uint8_t mask = (width % 8 ? 0x0f : 0xff) & (ages ? ~STAMP_MASK : 0xff);
    SlotSet found = slots_with(vectors, bucket, 0, tag_of(digest), 0xff);
    for (unsigned plane = 1; plane < last; plane++) {
        found &= slots_with(vectors, bucket + SLOTS * plane, 0, digest_byte(digest, plane), 0xff);
        if (!found) return 0;
    }
    const uint8_t *plane = bucket + SLOTS * last;
    uint8_t value = digest_byte(digest, last);
    return found & (width % 8 ? slots_with(vectors, plane, 1, value, mask)
                              : slots_with(vectors, plane, 0, value, mask));
}

INLINE uint8_t read_last(const uint8_t *bucket, unsigned width, unsigned slot) {
    const uint8_t *plane = bucket + SLOTS * last_plane(width);
    return width % 8 ? plane[slot & 7] >> (slot & 8) / 2 & 0x0f : plane[slot];
}

INLINE void write_last(uint8_t *bucket, unsigned width, unsigned slot, uint8_t value) {
    uint8_t *plane = bucket + SLOTS * last_plane(width);
    unsigned shift = (slot & 8) / 2;
    if (width % 8)
        plane[slot & 7] = (uint8_t)((plane[slot & 7] & 0xf0 >> shift) | (value & 0x0f) << shift);
    else
        plane[slot] = value;
}

INLINE unsigned stamp_of(const uint8_t *bucket, unsigned width, unsigned slot) {
    return read_last(bucket, width, slot) & STAMP_MASK;
}

/* `stamp` counts only if the filter ages. */
INLINE void write_slot(uint8_t *bucket, unsigned width, unsigned slot, Digest digest, int ages,
                       unsigned stamp) {
    unsigned last = last_plane(width);
    uint8_t value = digest_byte(digest, last);
    bucket[slot] = tag_of(digest);
    for (unsigned plane = 1; plane < last; plane++)
        bucket[SLOTS * plane + slot] = digest_byte(digest, plane);
    write_last(bucket, width, slot, ages ? (uint8_t)((value & ~STAMP_MASK) | stamp) : value);
}

INLINE void clear_slot(uint8_t *bucket, unsigned width, unsigned slot) {
    for (unsigned plane = 0; plane < last_plane(width); plane++) bucket[SLOTS * plane + slot] = 0;
    write_last(bucket, width, slot, 0);
}

INLINE void move_slot(uint8_t *from, unsigned slot, uint8_t *to, unsigned place, unsigned width) {
    for (unsigned plane = 0; plane < last_plane(width); plane++)
        to[SLOTS * plane + place] = from[SLOTS * plane + slot];
    write_last(to, width, place, read_last(from, width, slot));
    clear_slot(from, width, slot);
}

/* Clears the slots with any of `count` stamps, from 1 to 8, that start at `first` and wrap round.
 * Compilers turn each loop over slots into a few vector instructions. */
INLINE void clear_stamps(uint8_t *bucket, unsigned width, uint8_t first, uint8_t count) {
    uint8_t *last = bucket + SLOTS * last_plane(width), kept[SLOTS];
    uint64_t halves[2] = {load64(last), load64(last) >> 4};
    memcpy(kept, width % 8 ? (const uint8_t *)halves : last, SLOTS);
    for (int slot = 0; slot < SLOTS; slot++)
        kept[slot] = (uint8_t)((kept[slot] - first) & STAMP_MASK) >= count ? 0xff : 0;
    for (unsigned plane = 0; plane < width / 8; plane++)
        for (int slot = 0; slot < SLOTS; slot++) bucket[SLOTS * plane + slot] &= kept[slot];
    for (int slot = 0; width % 8 && slot < 8; slot++)
        last[slot] &= (kept[slot] & 0x0f) | (kept[slot + 8] & 0xf0);
}

#endif
