"""Word lists. They hold general English and programming usage, and nothing about any one server."""

import re

from .tokenize import terms, word_set

# Words that people and tool authors use for the same thing.
SYNONYM_GROUPS = """
    get show display view retrieve fetch read
    list show enumerate
    search find lookup query
    create make new generate add
    delete remove erase drop
    update edit modify change
    write save store
    run execute
    stop cancel terminate kill
    start launch begin
    send post
    convert transform translate
    move rename
    copy duplicate clone
    check verify validate
    calculate compute
    directory folder dir
    image picture photo
    repository repo
    database db
    info information detail metadata
    config configuration setting
    document doc documentation
    issue ticket bug
    email mail
    url link
    website webpage site
    chart graph plot diagram
    spreadsheet excel xlsx
    powerpoint presentation ppt pptx slide
    kubernetes k8s
    employee staff
    location place
    memory remember recall memorize
    current today
"""
SYNONYMS: dict[str, set[str]] = {}
for _group in map(terms, SYNONYM_GROUPS.splitlines()):
    for _term in _group:
        SYNONYMS.setdefault(_term, set()).update(other for other in _group if other != _term)

# Words in tool names that say what is done, and not to what.
ACTIONS = frozenset(
    terms("""
    add all api batch call check create delete edit execute fetch find generate get info list make mcp new
    patch post put read remove retrieve run server set show tool update use view write
    """)
)

READS = frozenset(terms("describe find get list read search show"))
# Verbs of tools that change something. Such a tool is hardly meant unless its verb, or a synonym, is said.
CHANGES = frozenset(
    terms("""
    add append apply cancel clear close copy create delete edit insert merge modify move remove rename replace
    reset submit update write
    """)
)
# These are done to all kinds of things, so a message with only one of them in common does not mean the tool.
VERBS = ACTIONS | CHANGES.union(
    terms("""
    analyze calculate change convert describe extract fill format load open resolve save search select send
    sort split start stop validate verify
    """)
)

# Words of conversation. In a user's message they are no sign that a tool is wanted.
CHAT = frozenset(
    terms("""
    actually afternoon again agree alright amazing answer anything appreciate ask awesome back bad best
    better bit bye cheers come continue cool day don else enough even ever everything excellent explain feel
    fine first fun funny give glad go going good goodbye got great happy hello help helpful hey hi hmm hope
    idea job joke keep kind know last later let like little look lot love many maybe mean mind more morning
    much need never next nice night no not nothing now oh ok okay one only perfect pretty question quick
    really reply respond right said say see sense something soon sorry sound still sure take talk tell thank
    thing think today tomorrow too try understand up want way welcome well wonderful work wow wrong yeah yes
    yet
    """)
)

IDIOMS = re.compile(
    r"\W(?:(?:next|last|this|that|your|good|great|long|first|any|some|every) time|of course|no problem"
    r"|(?:one|single|other|few) words?|the word(?! doc| file)"
    r"|by the way|in order to|as a result|for example|in case)\b",
    re.IGNORECASE,
)

# How people ask to be taught. Such a message names a subject, and seldom wants anything done to it.
LESSON = re.compile(
    r"\b(?:explain|how (?:do|does|can|should) (?!you|we|my|our)|differences? between"
    r"|what is an? |pros and cons|what does \w+ mean)"
    r"|什[么麼]是|什[么麼]意思|解[释釋]|有什[么麼][区區][别別]",
    re.IGNORECASE,
)

# Words that field names are made of. A key made of these alone tells nothing about anyone.
FIELD_WORDS = word_set("""
    abstract access account action active activity actor actual added additional address admin after age
    agent alert alias all allocated allow allowed alt amount annotation answer api app approved archive
    archived area args argument arrival article artifact asset assigned assignee assistant at attachment
    attempt attribute audio audit auth author auto automatic available avatar average avg balance bank base
    before behavior billing block blocked board body bold booking bool bot bottom bound branch brand browser
    bucket budget build business by byte cache calendar call caller campaign can cancel canceled cap
    capacity caption card carrier category cell cent certificate change changed channel chapter charge chart
    chat check checked checksum child children chunk citation city claim class client close closed closing
    cloud cluster code collection color column command comment commit company complete completed component
    conclusion condition confidence config connection contact container content context contract
    conversation coordinate cost count country coupon course cover cpu create created creation creator
    credit currency current cursor custom customer cycle dashboard data database date datetime day deadline
    debit decimal default definition delete deleted deletion delivery delta department departure dependency
    deployment dept depth desc description destination detail device diff difference digest dir direction
    directory disabled discount disk display dispute distance doc document domain done download draft dst
    due duration edge edit edited effective elapsed element email emoji employee enabled encoding end
    endpoint entity entry env environment epic error estimate event evidence exception exit expected expense
    expiration expire expired expiry explanation export extension external extra failed failure feature fee
    feedback field file filename filter final finished first flag flight flow folder follower footer for
    forecast fork format found free frequency from full function git global grade gross group guest has hash
    head header heading health height hidden high hint history hit home host hostname hour href html http
    humidity icon id identifier identity image impact import in inactive include index info initial input
    instance instruction internal interval inventory invoice ip is isbn issue italic item iteration job
    journal json key keyword kind label lang language last lat latency latest latitude lead leave left
    length level license lifetime likes limit line link list lng local locale location locked log login lon
    long longitude low managed manager match max maximum mean media median member memory mention merchant
    merge merged message meta metadata method metric middle milestone mime min minimum minute mobile mode
    model modified module month more ms msg name namespace net network new next node normalized note
    notification num number object observation of offer office offset ok old on open opened operation option
    optional order org organization origin original out outcome output over overview owner package page
    pagination paid paragraph param parameter parent part participant passed path pattern payload payment
    peak pending per percent percentage period permission person phase phone photo picture pipeline place
    plain plan platform pod point policy port position post postal precision preference preferred prefix
    prev preview previous price primary priority private process product profile progress project prompt
    property protected protocol provider public published pull purpose push qty quantity quarter query
    question queue quota quote range rank rate rating ratio raw reaction read reading ready real reason
    receipt received recipient record recurring ref reference refund region registered related relation
    release remaining replica reply repo report reporter repository request required resolution resolved
    resource response result return revenue review reviewer revision rich right risk role room root route
    row rule run runtime salary sale sample scale schedule scheduled schema scope score search second secret
    section segment self sender sent sequence server service session setting severity sha share sheet
    shipment shipping short signature site size skipped sku slug snippet sort source space span spec speed
    spend spent sprint stack stage star start started stat state statement status stderr stdout step stock
    storage store story street string style subject submitted subscription subtotal subtype success suffix
    sum summary supplier supported symbol system table tag target task tax team temp temperature template
    tenant term terminal test text thread threshold thumbnail ticket tier time timestamp timezone title to
    token tool top topic total trace tracking transaction transfer travel tree trigger truncated ts type tz
    uid unit unread update updated upload uptime uri url usage usd used user username utc uuid val valid
    value variable variant vendor verified version video view visibility visible volume vote warehouse
    warning watcher web website week weight width wind window word work worker workflow workspace write x y
    year z zip zone
""")
